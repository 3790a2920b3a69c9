"""Four signals of one step, each with a kernel of its own."""

import numpy as np

random = np.random.RandomState(0)
SIGNALS, KERNELS = random.normal(size=(2, 4, 1)).astype(np.float32)
