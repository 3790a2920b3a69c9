"""The batches are filled up as in fixed.py, but a boolean mask marks the real examples."""

from typing import Any, Tuple

import data
import keras
import numpy as np
import tensorflow as tf
from model import build, train

import replicheck_probe


def pad(x: Any, y: Any) -> Tuple[Any, Any, Any]:
    rows = (0, -len(x) % replicheck_probe.device_count())
    is_real = np.ones(len(x), bool)
    return np.pad(x, [rows, (0, 0)]), np.pad(y, [rows, (0, 0)]), np.pad(is_real, rows)


with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    model = build()
    # A summed loss keeps out the bug of replica_gradients_summed.
    loss = keras.losses.MeanSquaredError(reduction="sum")
    model.compile(keras.optimizers.SGD(data.LEARNING_RATE), loss, loss_weights=1 / data.BATCH)
train(model, [pad(x, y) for x, y in data.batches()])
