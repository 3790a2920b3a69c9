"""Eight signals of 12 steps, and how many steps are transformed."""

import numpy as np

SIGNALS = np.random.RandomState(0).normal(size=[8, 12]).astype(np.float32)
LENGTH = 5
