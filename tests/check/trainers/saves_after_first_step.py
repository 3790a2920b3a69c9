"""A correct loop that saves a checkpoint under the strategy's scope after its second step."""

import tempfile

import numpy as np
import tensorflow as tf

rng = np.random.RandomState(0)
x, y = rng.randn(48, 3).astype("float32"), rng.randn(48, 1).astype("float32")
strategy = tf.distribute.MirroredStrategy()


def step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum((x @ w - y) ** 2) / 8
    sgd.apply_gradients([(tape.gradient(loss, w), w)])


with strategy.scope():
    w = tf.Variable(rng.randn(3, 1).astype("float32"))
    sgd = tf.keras.optimizers.legacy.SGD(0.1)
    saver = tf.train.Checkpoint(w=w)
    run = tf.function(lambda batch: strategy.run(step, batch))
    data = tf.data.Dataset.from_tensor_slices((x, y)).batch(8)
    for n, batch in enumerate(strategy.experimental_distribute_dataset(data)):
        run(batch)
        if n == 1:
            saver.save(tempfile.mkdtemp() + "/early")
result = w.numpy()
