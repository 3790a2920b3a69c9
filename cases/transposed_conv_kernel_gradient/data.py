"""A signal of 8 steps, and a weight for each step of the upsampled signal."""

import numpy as np

random = np.random.RandomState(0)
SIGNAL = random.normal(size=8).astype(np.float32)
WEIGHTS = random.normal(size=18).astype(np.float32)
