"""The batch less its mean, scaled; in NumPy."""

from data import SCALE, X

import replicheck_probe

replicheck_probe.record("centred", SCALE * (X - X.mean(axis=0)))
