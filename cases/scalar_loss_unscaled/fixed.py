"""The loss is one value for each example, weighted for the whole batch and summed."""

from typing import Any

import keras
import tensorflow as tf
from data import BATCH, LEARNING_RATE
from model import build, train

import replicheck_probe


class SquaredError(keras.losses.Loss):  # type: ignore[misc]
    def call(self, y_true: Any, y_pred: Any) -> Any:
        return tf.reduce_mean(tf.square(y_pred - y_true), axis=-1) / BATCH


with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    model = build()
    model.compile(keras.optimizers.SGD(LEARNING_RATE), SquaredError(reduction="sum"))
train(model)
