"""The same reduction, in NumPy."""

import numpy as np
from data import FLAGS

import replicheck_probe

replicheck_probe.record("flags", np.bitwise_or.reduce(FLAGS))
