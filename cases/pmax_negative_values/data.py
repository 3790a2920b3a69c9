"""Three scores for each of eight examples: of either sign, and all below zero."""

import numpy as np

mixed = np.random.RandomState(0).normal(size=[8, 3]).astype(np.float32)
SCORES = {"mixed": mixed, "negative": mixed - 5}
