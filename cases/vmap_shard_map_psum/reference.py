"""Each model's sum of squared errors, in NumPy."""

from data import ERRORS

import replicheck_probe

totals = (ERRORS.astype(float) ** 2).sum(axis=1)
replicheck_probe.record("one_model", totals[0])
replicheck_probe.record("ensemble", totals)
