"""Three batches of eight rows. The targets grow, so that each batch has a loss of its own."""

import numpy as np

random = np.random.RandomState(0)
INPUTS = random.normal(size=[3, 8, 3]).astype(np.float32)
TARGETS = (random.normal(size=[3, 8, 3]) * np.array([1, 2, 4])[:, None, None]).astype(np.float32)
