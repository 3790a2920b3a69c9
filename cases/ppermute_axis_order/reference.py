"""Each row's predecessor, with the last row before the first; in NumPy."""

import numpy as np
from data import ROWS

import replicheck_probe

replicheck_probe.record("previous", np.roll(ROWS, 1, axis=0))
