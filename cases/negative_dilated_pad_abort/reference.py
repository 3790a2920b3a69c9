"""Every third place holds a step, and the first place is cut off; in NumPy."""

import numpy as np
from data import SIGNAL

import replicheck_probe

upsampled = np.zeros(3 * len(SIGNAL) + 1)
upsampled[:-1:3] = SIGNAL
replicheck_probe.record("upsampled", upsampled[1:])
