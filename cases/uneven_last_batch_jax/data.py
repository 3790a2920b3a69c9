"""Inputs and weights, in plain NumPy so that the reference can share them."""

import numpy as np

BATCH, FEATURES, OUTPUTS = 8, 4, 2

generator = np.random.RandomState(0)
INPUTS = generator.normal(size=[2 * BATCH + 1, FEATURES]).astype(np.float32)
KERNEL = generator.normal(size=[FEATURES, OUTPUTS]).astype(np.float32)
BIAS = generator.normal(size=[OUTPUTS]).astype(np.float32)
