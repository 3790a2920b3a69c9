"""Four rows of four features."""

import numpy as np

X = np.random.RandomState(0).normal(size=[4, 4]).astype(np.float32)
