"""One batch of eight examples, with their targets."""

import numpy as np

random = np.random.RandomState(0)
X = random.normal(size=[8, 3]).astype(np.float32)
Y = random.normal(size=[8]).astype(np.float32)
