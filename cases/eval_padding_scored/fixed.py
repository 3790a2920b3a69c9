"""The padding is cut off before the errors are averaged."""

from typing import Any

import jax
import numpy as np

import replicheck_probe

ROWS = 13

random = np.random.RandomState(0)
x = random.normal(size=[ROWS, 3]).astype(np.float32)
y = (x.sum(1) + 2 + random.normal(0, 0.5, ROWS)).astype(np.float32)
devices = replicheck_probe.device_count()


def shard(array: Any) -> Any:
    padding = np.zeros((-len(array) % devices, *array.shape[1:]), array.dtype)
    return np.concatenate([array, padding]).reshape(devices, -1, *array.shape[1:])


squared_errors = jax.pmap(lambda x, y: (x.sum(1) + 2 - y) ** 2)
errors = np.asarray(squared_errors(shard(x), shard(y))).ravel()
replicheck_probe.record("loss", errors[:ROWS].mean())
