"""The optimizer sums the replicas' gradients first, and clips the sum."""

from typing import Any

import keras
import tensorflow as tf
from data import BATCH, LEARNING_RATE, MAX_NORM
from model import build, train

import replicheck_probe


class ClippedSGD(keras.optimizers.SGD):  # type: ignore[misc]
    def apply_gradients(self, pairs: Any) -> Any:
        grads, weights = zip(*pairs)
        replica = tf.distribute.get_replica_context()
        clipped, _ = tf.clip_by_global_norm(replica.all_reduce("SUM", list(grads)), MAX_NORM)
        # Keras sums over the replicas once more, so each hands in an equal share.
        shares = [gradient / replica.num_replicas_in_sync for gradient in clipped]
        return super().apply_gradients(zip(shares, weights))


with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    model = build()
    # A summed loss keeps out the bug of replica_gradients_summed.
    loss = keras.losses.MeanSquaredError(reduction="sum")
    optimizer = ClippedSGD(LEARNING_RATE)
    model.compile(optimizer, loss, loss_weights=1 / BATCH)
train(model)
