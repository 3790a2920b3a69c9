"""A signal of 12 steps, and a kernel of 4."""

import numpy as np

random = np.random.RandomState(0)
SIGNAL = random.normal(size=12).astype(np.float32)
KERNEL = random.normal(size=4).astype(np.float32)
