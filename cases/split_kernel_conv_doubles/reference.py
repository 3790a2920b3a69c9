"""The same sliding product, in NumPy."""

import numpy as np
from data import KERNEL, SIGNAL

import replicheck_probe

replicheck_probe.record("filtered", np.correlate(SIGNAL, KERNEL))
