"""A correct loop whose schedule divides the step by a float, under a legacy Keras 2 optimizer."""

import numpy as np
import tensorflow as tf


class Ramp(tf.keras.optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return 0.1 * tf.minimum(1.0, step / 4.0 + 0.25)

    def get_config(self):
        return {}


rng = np.random.RandomState(0)
x, y = rng.randn(24, 3).astype("float32"), rng.randn(24, 1).astype("float32")
strategy = tf.distribute.MirroredStrategy()
with strategy.scope():
    w = tf.Variable(rng.randn(3, 1).astype("float32"))
    sgd = tf.keras.optimizers.legacy.SGD(Ramp())


def step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum((x @ w - y) ** 2) / 8
    sgd.apply_gradients([(tape.gradient(loss, w), w)])


run = tf.function(lambda batch: strategy.run(step, batch))
for batch in strategy.experimental_distribute_dataset(
    tf.data.Dataset.from_tensor_slices((x, y)).batch(8)
):
    run(batch)
result = w.numpy()
