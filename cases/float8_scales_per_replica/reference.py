"""The largest input of the whole batch, in NumPy."""

import numpy as np
from data import INPUTS

import replicheck_probe

replicheck_probe.record("largest_input", np.abs(INPUTS).max())
