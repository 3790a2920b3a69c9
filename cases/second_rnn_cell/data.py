"""Random sequences, their targets and the first weights. NumPy alone, for the reference too."""

from typing import Any, List

import numpy as np

BATCH, LENGTH, FEATURES, UNITS = 8, 5, 3, 4
STEPS = 3
LEARNING_RATE = 0.5

SEQUENCES = np.random.RandomState(0).normal(size=(BATCH, LENGTH, FEATURES)).astype(np.float32)
TARGETS = np.random.RandomState(1).uniform(-1, 1, size=(BATCH, UNITS)).astype(np.float32)


def first_weights() -> List[Any]:
    random = np.random.RandomState(2)
    return [random.normal(0, 0.5, (FEATURES + UNITS, UNITS)), random.normal(0, 0.5, UNITS)]
