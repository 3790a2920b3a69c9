"""The errors of a model on one batch of eight examples."""

import numpy as np

BATCH = 8
ERRORS = np.random.RandomState(0).normal(size=[8]).astype(np.float32)
