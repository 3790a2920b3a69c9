"""A sequence of eight rows."""

import numpy as np

ROWS = np.random.RandomState(0).normal(size=[8, 3]).astype(np.float32)
