"""Each tap meets every second weight; in NumPy."""

import numpy as np
from data import SIGNAL, WEIGHTS

import replicheck_probe

for taps in (3, 4):
    gradient = [SIGNAL @ WEIGHTS[taps - 1 - tap :: 2][: len(SIGNAL)] for tap in range(taps)]
    replicheck_probe.record(f"{taps} taps", np.array(gradient))
