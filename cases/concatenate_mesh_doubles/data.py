"""The losses of two batches of different sizes, one for each example."""

import numpy as np

random = np.random.RandomState(0)
FIRST = random.uniform(0.5, 2, 6).astype(np.float32)
SECOND = random.uniform(0.5, 2, 10).astype(np.float32)
