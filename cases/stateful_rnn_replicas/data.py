"""Two chunks of eight sequences, and the weights of an RNN with three units."""

import numpy as np

random = np.random.RandomState(0)
CHUNKS = random.normal(size=[2, 8, 5, 2]).astype(np.float32)
WEIGHTS = [random.normal(0, 0.4, shape).astype(np.float32) for shape in ([2, 3], [3, 3], [3])]
