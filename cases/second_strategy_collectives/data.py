"""Eight examples, and how many of their features each of the two models reads."""

import numpy as np

WIDTHS = (3, 5)
X = np.random.RandomState(0).normal(size=[8, max(WIDTHS)]).astype(np.float32)
