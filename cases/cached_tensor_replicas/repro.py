"""The kernel is reshaped on first use and kept, and the first use is in replica 0's loop."""

from functools import lru_cache
from typing import Any

import tensorflow as tf
from model import CHANNELS, kernel, train_and_synthesize


@lru_cache(maxsize=None)
def kernel_matrix() -> Any:
    return tf.reshape(kernel, [-1, CHANNELS])


train_and_synthesize(kernel_matrix)
