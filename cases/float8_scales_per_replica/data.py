"""A batch whose later rows are larger."""

import numpy as np

random = np.random.RandomState(0)
INPUTS = (random.uniform(0.5, 1, [8, 4]) * np.arange(1, 9)[:, None]).astype(np.float32)
TARGETS = random.normal(size=[8, 2]).astype(np.float32)
