"""A window of past observations, oldest first, and the observation that arrives next."""

import numpy as np

random = np.random.RandomState(0)
WINDOW = random.normal(size=[16, 6]).astype(np.float32)
NEWEST = random.normal(size=6).astype(np.float32)
