"""Eight rows of four features, with no optional features after them."""

import numpy as np

TABLE = np.random.RandomState(0).normal(size=[8, 4]).astype(np.float32)
