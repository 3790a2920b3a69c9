"""One step was taken before, and another follows only if the gradient is finite; in NumPy."""

import numpy as np
from data import GRADIENTS

import replicheck_probe

for name, gradient in GRADIENTS.items():
    replicheck_probe.record(f"{name}/steps_taken", 1.0 + np.isfinite(np.abs(gradient).max()))
