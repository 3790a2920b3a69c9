"""The mean squared error over all three batches, in NumPy."""

import numpy as np
from data import INPUTS, TARGETS

import replicheck_probe

replicheck_probe.record("loss", np.mean((2 * INPUTS - TARGETS) ** 2))
