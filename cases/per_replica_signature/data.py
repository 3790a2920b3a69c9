"""The errors of a model on two batches of eight examples."""

import numpy as np

BATCH = 8
ERRORS = np.random.RandomState(0).normal(size=[16]).astype(np.float32)
