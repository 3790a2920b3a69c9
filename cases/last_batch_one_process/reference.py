"""The mean squared error over all examples, in NumPy."""

import numpy as np
from data import KERNEL, X, Y

import replicheck_probe

replicheck_probe.record("loss", np.mean((X @ KERNEL - Y) ** 2))
