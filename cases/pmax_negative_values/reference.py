"""The largest score of each column, in NumPy."""

from data import SCORES

import replicheck_probe

for name, scores in SCORES.items():
    replicheck_probe.record(f"{name}/best", scores.max(axis=0))
