"""The outputs, and the gradient of their sum, in NumPy."""

import numpy as np
from data import FLAGS, WEIGHTS, X

import replicheck_probe

factors = np.where(FLAGS, 2.0, 3.0)
replicheck_probe.record("output", factors * (X @ WEIGHTS))
replicheck_probe.record("gradient", factors @ X)
