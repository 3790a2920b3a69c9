"""The optimizer averages the replicas' gradients itself, before Keras applies them."""

from typing import Any

import data
import keras
import tensorflow as tf
from model import build, train

import replicheck_probe


class AveragingSGD(keras.optimizers.SGD):  # type: ignore[misc]
    def apply_gradients(self, pairs: Any) -> Any:
        grads, weights = zip(*pairs)
        means = tf.distribute.get_replica_context().all_reduce("MEAN", list(grads))
        return super().apply_gradients(zip(means, weights))


with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    model = build()
    loss = keras.losses.MeanSquaredError()
    model.compile(AveragingSGD(data.LEARNING_RATE), loss)
train(model)
