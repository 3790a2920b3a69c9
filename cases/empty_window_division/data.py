"""A signal of 4 steps and 4 channels."""

import numpy as np

random = np.random.RandomState(0)
SIGNAL = random.normal(size=(4, 4)).astype(np.float32)
