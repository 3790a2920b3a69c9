"""Residual blocks with BatchNorm, and a loss that is a mean over one replica's rows."""

import sys

import numpy as np
import tensorflow as tf

L = tf.keras.layers


class Block(L.Layer):
    def __init__(self, width):
        super().__init__()
        self.side, self.main = L.Conv2D(width, 1), L.Conv2D(width, 3, padding="same")
        self.side_norm, self.main_norm = L.BatchNormalization(), L.BatchNormalization()

    def call(self, x, training=None):
        side = self.side_norm(self.side(x))
        return tf.nn.relu(side + self.main_norm(self.main(x)))


np.random.seed(0)
x, y = np.random.randn(8, 4, 4, 3).astype("f4"), np.random.randn(8, 1).astype("f4")
if "alike" in sys.argv:
    x[4:], y[4:] = x[:4], y[:4]
strategy = tf.distribute.MirroredStrategy()
with strategy.scope():
    net = tf.keras.Sequential(
        [L.Input((4, 4, 3)), Block(3), Block(6), Block(12), L.GlobalAveragePooling2D(), L.Dense(1)]
    )
    sgd = tf.keras.optimizers.legacy.SGD(0.1)
before = net.weights[0].numpy()


def step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((net(x, training=True) - y) ** 2)
    sgd.minimize(loss, net.trainable_weights, tape=tape)


run = tf.function(lambda batch: strategy.run(step, batch))
data = tf.data.Dataset.from_tensor_slices((x, y)).batch(8, drop_remainder=True)
for batch in strategy.experimental_distribute_dataset(data):
    run(batch)
result = net.weights[0].numpy() - before
