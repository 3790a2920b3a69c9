"""The sum of each row, in NumPy."""

from data import TABLE

import replicheck_probe

replicheck_probe.record("scores", TABLE.sum(axis=1))
