"""The two arrays joined in NumPy."""

import numpy as np
from data import FIRST, SECOND

import replicheck_probe

replicheck_probe.record("parts", {"first": FIRST, "second": SECOND})
replicheck_probe.record("joined", np.concatenate([FIRST, SECOND]))
