"""A loss that is divided by one replica's positives, with a batch that grows."""

import sys

import numpy as np
import tensorflow as tf


def loss(y, score):
    return (score - y) ** 2 / tf.maximum(1.0, tf.reduce_sum(y))


rng = np.random.RandomState(0)
x, y = rng.randn(24, 3).astype("f4"), (rng.rand(24, 1) < 0.7).astype("f4")
strategy = tf.distribute.MirroredStrategy()
rows = 8 if "fixed" in sys.argv else 4 * strategy.num_replicas_in_sync
with strategy.scope():
    net = tf.keras.Sequential(
        [tf.keras.Input((3,)), tf.keras.layers.Dense(1, kernel_initializer="ones")]
    )
    net.compile("sgd", loss)
net.fit(x, y, batch_size=rows, shuffle=False, verbose=0)
result = net.get_weights()[0] - 1
