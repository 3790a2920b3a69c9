"""The sums of the padding alone; in NumPy."""

import numpy as np
from data import SIGNAL

import replicheck_probe

padded = np.pad(SIGNAL[:0], [(1, 1), (0, 0)])
replicheck_probe.record("result", {"sums": padded[:, 1:] + padded[:, :-1], "doubled": 2 * SIGNAL})
