"""A signal of 16 steps, and a weight for each of its 15 windows."""

import numpy as np

random = np.random.RandomState(0)
SIGNAL = random.normal(size=16).astype(np.float32)
WEIGHTS = random.normal(size=15).astype(np.float32)
