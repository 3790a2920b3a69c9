"""A padding mask for a batch of sequences: 1 for a token, 0 for padding."""

import numpy as np

MASK = (np.random.RandomState(0).uniform(size=[4, 1024]) < 0.8).astype(np.int32)
