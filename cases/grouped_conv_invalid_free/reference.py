"""The same convolutions, in NumPy."""

import numpy as np
from data import KERNELS, SIGNALS

import replicheck_probe

replicheck_probe.record("result", [np.convolve(x, w) for x, w in zip(SIGNALS, KERNELS)])
