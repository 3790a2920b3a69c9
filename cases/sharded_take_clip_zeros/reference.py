"""The same lookup, in NumPy."""

import numpy as np
from data import INDICES, TABLE

import replicheck_probe

for name, indices in INDICES.items():
    replicheck_probe.record(name, np.take(TABLE, indices, axis=0, mode="clip"))
