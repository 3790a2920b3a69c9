"""Eight sequences, padded with zeros and sorted by length; their targets; and a table."""

import numpy as np

random = np.random.RandomState(0)
LENGTHS = np.array([1, 1, 2, 3, 4, 5, 6, 6])
TOKENS = (random.randint(1, 7, [8, 6]) * (np.arange(6) < LENGTHS[:, None])).astype(np.int32)
TARGETS = random.normal(size=[8, 6, 2]).astype(np.float32)
TABLE = random.normal(size=[7, 2]).astype(np.float32)
LEARNING_RATE = 0.5
