"""The same transform, in NumPy."""

import numpy as np
from data import LENGTH, SIGNALS

import replicheck_probe

replicheck_probe.record("spectrum", np.fft.fft(SIGNALS, n=LENGTH))
