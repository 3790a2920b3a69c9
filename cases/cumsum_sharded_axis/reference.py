"""The running count of tokens, in NumPy."""

from data import MASK

import replicheck_probe

replicheck_probe.record("mask", MASK)
replicheck_probe.record("positions", MASK.cumsum(axis=1))
