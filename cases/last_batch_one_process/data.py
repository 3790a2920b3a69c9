"""Examples and weights, in plain NumPy so that the reference can share them."""

import numpy as np

random = np.random.RandomState(0)
X = random.normal(size=[28, 4]).astype(np.float32)
Y = random.normal(size=[28, 2]).astype(np.float32)
KERNEL = random.normal(size=[4, 2]).astype(np.float32)
