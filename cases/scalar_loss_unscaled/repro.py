"""The loss function averages over the batch itself, so Keras is handed a scalar."""

from typing import Any

import keras
import tensorflow as tf
from data import LEARNING_RATE
from model import build, train

import replicheck_probe


def squared_error(y_true: Any, y_pred: Any) -> Any:
    return tf.reduce_mean(tf.square(y_pred - y_true))


with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    model = build()
    model.compile(keras.optimizers.SGD(LEARNING_RATE), squared_error)
train(model)
