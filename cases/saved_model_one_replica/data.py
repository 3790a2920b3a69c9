"""Eight examples, and the layer's trained scale."""

import numpy as np

X = np.random.RandomState(0).normal(size=[8, 3]).astype(np.float32)
SCALE = 1.5
