"""Eight examples with their targets, and the weights of a linear model."""

import numpy as np

random = np.random.RandomState(0)
X = random.normal(size=[8, 3]).astype(np.float32)
Y = random.normal(size=[8]).astype(np.float32)
WEIGHTS = random.normal(size=[3]).astype(np.float32)
