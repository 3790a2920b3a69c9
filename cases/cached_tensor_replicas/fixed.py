"""Nothing is kept: the loop of each replica reshapes the kernel itself."""

from typing import Any

import tensorflow as tf
from model import CHANNELS, kernel, train_and_synthesize


def kernel_matrix() -> Any:
    return tf.reshape(kernel, [-1, CHANNELS])


train_and_synthesize(kernel_matrix)
