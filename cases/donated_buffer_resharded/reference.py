"""The new totals and the step's loss, in NumPy."""

from data import ERRORS, TOTALS

import replicheck_probe

replicheck_probe.record("totals", TOTALS + ERRORS)
replicheck_probe.record("loss", ERRORS.sum())
