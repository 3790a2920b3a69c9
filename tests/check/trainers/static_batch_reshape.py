"""A custom train_step that reads the static batch size, and does not scale its loss."""

import numpy as np
import tensorflow as tf


class Net(tf.keras.Model):
    def __init__(self):
        super().__init__()
        self.w = self.add_weight(name="w", shape=(3, 1), initializer="ones")

    def call(self, x):
        return x @ self.w

    def train_step(self, batch):
        x, y = batch
        y = tf.reshape(y, [x.shape[0], 1])
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((self(x) - y) ** 2)
        self.optimizer.apply_gradients([(tape.gradient(loss, self.w), self.w)])
        return {}


rng = np.random.RandomState(0)
data = tf.data.Dataset.from_tensor_slices(
    (rng.randn(24, 3).astype("f4"), rng.randn(24).astype("f4"))
)
with tf.distribute.MirroredStrategy().scope():
    net = Net()
    net.compile(tf.keras.optimizers.SGD(0.001))
net.fit(data.batch(8, drop_remainder=True), verbose=0)
result = net.w.numpy() - 1
