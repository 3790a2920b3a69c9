"""The loss function returns one value for each example, and Keras averages them."""

from typing import Any

import keras
import tensorflow as tf
from data import LEARNING_RATE
from model import build, train

import replicheck_probe


def squared_error(y_true: Any, y_pred: Any) -> Any:
    return keras.ops.mean(keras.ops.square(y_pred - y_true), axis=-1)


with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    model = build()
    model.compile(keras.optimizers.SGD(LEARNING_RATE), squared_error)
train(model)
