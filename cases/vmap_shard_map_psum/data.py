"""The errors of three models of an ensemble on eight examples."""

import numpy as np

ERRORS = np.random.RandomState(0).normal(size=[3, 8]).astype(np.float32)
