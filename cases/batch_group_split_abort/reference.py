"""With one step, only the middle tap counts; in NumPy."""

import numpy as np
from data import KERNELS, SIGNALS

import replicheck_probe

groups = zip(np.split(SIGNALS, 2), np.split(KERNELS, 2))
parts = [x[:, :, 0] @ w[:, :, 1].T for x, w in groups]
replicheck_probe.record("result", np.concatenate(parts, 1)[:, :, None])
