"""Wrong fix: a matrix made before tracing is a constant, which training never changes."""

from functools import lru_cache
from typing import Any

import tensorflow as tf
from model import CHANNELS, kernel, train_and_synthesize


@lru_cache(maxsize=None)
def kernel_matrix() -> Any:
    return tf.reshape(kernel, [-1, CHANNELS])


kernel_matrix()
train_and_synthesize(kernel_matrix)
