"""Eight examples, of which the first two are flagged, and the weights of a linear model."""

import numpy as np

random = np.random.RandomState(0)
X = random.uniform(0.5, 1.5, size=[8, 3]).astype(np.float32)
WEIGHTS = random.normal(size=[3]).astype(np.float32)
FLAGS = np.arange(8) < 2
