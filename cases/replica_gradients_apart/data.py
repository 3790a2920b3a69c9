"""Batches, first weights and settings, in plain NumPy so that the reference can share them."""

from typing import Any, List, Tuple

import numpy as np

BATCH, FEATURES, OUTPUTS = 16, 5, 3
STEPS = 3
LEARNING_RATE = 0.1


def batches() -> List[Tuple[Any, Any]]:
    random = np.random.RandomState(0)
    x = random.normal(size=[STEPS, BATCH, FEATURES]).astype(np.float32)
    y = random.normal(size=[STEPS, BATCH, OUTPUTS]).astype(np.float32)
    return list(zip(x, y))


def first_weights() -> List[Any]:
    random = np.random.RandomState(1)
    shapes = [[FEATURES, OUTPUTS], [OUTPUTS]]
    return [random.normal(0, 0.4, shape).astype(np.float32) for shape in shapes]
