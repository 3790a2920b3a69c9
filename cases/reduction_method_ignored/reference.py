"""The mean squared error of the batch, in NumPy."""

from data import X, Y

import replicheck_probe

replicheck_probe.record("error", ((X.sum(axis=1) - Y) ** 2).mean())
