"""Each window's weight goes to its larger member; in NumPy."""

import numpy as np
from data import SIGNAL, WEIGHTS

import replicheck_probe

winners = np.arange(len(WEIGHTS)) + (SIGNAL[1:] > SIGNAL[:-1])
replicheck_probe.record("pooled", SIGNAL[winners])
replicheck_probe.record("gradient", np.bincount(winners, WEIGHTS, len(SIGNAL)))
