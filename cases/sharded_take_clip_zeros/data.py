"""A table of eight rows, with indices inside it and past its end."""

import numpy as np

TABLE = np.random.RandomState(0).normal(size=[8, 3]).astype(np.float32)
INDICES = {"in_range": np.array([2, 7]), "past_end": np.array([8, 13])}
