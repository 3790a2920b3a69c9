"""Four signals of one step, and four kernels. Each group has two of both."""

import numpy as np

random = np.random.RandomState(0)
SIGNALS = random.normal(size=(4, 4, 1)).astype(np.float32)
KERNELS = random.normal(size=(4, 4, 3)).astype(np.float32)
