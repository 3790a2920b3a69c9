"""The errors of a model on nine examples: a full batch, and a batch of one."""

import numpy as np

BATCH = 8
ERRORS = np.random.RandomState(0).normal(size=[9]).astype(np.float32)
