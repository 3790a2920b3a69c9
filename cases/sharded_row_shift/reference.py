"""The window without its oldest row and with the newest, in NumPy."""

import numpy as np
from data import NEWEST, WINDOW

import replicheck_probe

replicheck_probe.record("before", WINDOW)
replicheck_probe.record("after", np.vstack([WINDOW[1:], NEWEST]))
