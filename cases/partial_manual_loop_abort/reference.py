"""The activation of every row, in NumPy."""

import numpy as np
from data import X

import replicheck_probe

replicheck_probe.record("output", np.tanh(X))
