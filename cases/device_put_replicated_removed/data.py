"""A small least-squares problem, in plain NumPy so that the reference can share it."""

import numpy as np

STEPS, LEARNING_RATE = 3, 0.05

random = np.random.RandomState(0)
INPUTS = random.normal(size=[16, 5]).astype(np.float32)
TARGETS = random.normal(size=16).astype(np.float32)
WEIGHTS = random.normal(size=5).astype(np.float32)
