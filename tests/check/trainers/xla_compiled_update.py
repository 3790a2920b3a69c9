"""A correct loop whose per-replica step, optimizer included, is compiled with XLA."""

import sys

import numpy as np
import tensorflow as tf

rng = np.random.RandomState(0)
x, y = rng.randn(24, 3).astype("float32"), rng.randn(24, 1).astype("float32")
strategy = tf.distribute.MirroredStrategy()
with strategy.scope():
    w = tf.Variable(rng.randn(3, 1).astype("float32"))
    sgd = tf.keras.optimizers.legacy.SGD(0.1)


def step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum((x @ w - y) ** 2) / 8
    sgd.apply_gradients([(tape.gradient(loss, w), w)])


inner = step if "plain" in sys.argv else tf.function(step, jit_compile=True)


def on_replica(x, y):
    inner(x, y)


@tf.function
def run(batch):
    strategy.run(on_replica, batch)


for batch in strategy.experimental_distribute_dataset(
    tf.data.Dataset.from_tensor_slices((x, y)).batch(8)
):
    run(batch)
result = w.numpy()
