"""The mean squared error of the batch, in NumPy."""

from data import ERRORS

import replicheck_probe

replicheck_probe.record("loss", (ERRORS**2).mean())
