"""An optimizer with its own `apply_gradients`, which tracks the gradient's size in a slot."""

import sys

import keras
import numpy as np
import tensorflow as tf


class Tracking(keras.optimizers.SGD):
    def apply_gradients(self, grads_and_vars):
        ((gradient, _),) = grads_and_vars
        context = tf.distribute.get_replica_context()
        whole = context.all_reduce("sum", gradient)
        squared = tf.square(whole if "fixed" in sys.argv else gradient)

        def update(strategy, whole, squared):
            first = strategy.experimental_local_results
            size.assign_add(first(squared)[0])
            w.assign_sub(0.1 * first(whole)[0])

        context.merge_call(update, (whole, squared))


strategy = tf.distribute.MirroredStrategy()
with strategy.scope():
    w = tf.Variable(tf.ones([3]))
    optimizer = Tracking()
    size = optimizer.add_variable([3], name="size")


def step(x):
    with tf.GradientTape() as tape:
        loss = tf.nn.compute_average_loss(tf.reduce_sum(tf.square(x * w - 1), 1))
    optimizer.apply_gradients([(tape.gradient(loss, w), w)])


train = tf.function(lambda x: strategy.run(step, (x,)))
rows = np.random.default_rng(0).normal(size=[64, 3]).astype("float32")
for x in strategy.experimental_distribute_dataset(
    tf.data.Dataset.from_tensor_slices(rows).batch(8)
):
    train(x)
