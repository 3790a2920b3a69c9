"""A signal of eight steps."""

import numpy as np

SIGNAL = np.random.RandomState(0).normal(size=8).astype(np.float32)
