"""Two gradients, the second with one NaN."""

import numpy as np

FINITE = np.random.RandomState(0).normal(size=8).astype(np.float32)
GRADIENTS = {"finite": FINITE, "diverged": np.where(np.arange(8) == 5, np.float32("nan"), FINITE)}
