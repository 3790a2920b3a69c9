"""One step adds up gradients, and a second gives them to Adam, which is built only then."""

import numpy as np
import tensorflow as tf

strategy = tf.distribute.MirroredStrategy()
with strategy.scope():
    w = tf.Variable(tf.ones([3]))
    total = tf.Variable(tf.zeros([3]), False, synchronization=tf.VariableSynchronization.ON_READ)
    optimizer = tf.keras.optimizers.Adam(0.1)


def accumulate(x):
    with tf.GradientTape() as tape:
        loss = tf.nn.compute_average_loss(tf.reduce_sum(tf.square(x * w - 1), 1))
    total.assign_add(tape.gradient(loss, w))


def apply():
    optimizer.apply_gradients([(total.read_value(), w)])
    total.assign(tf.zeros([3]))


first = tf.function(lambda x: strategy.run(accumulate, (x,)))
second = tf.function(lambda: strategy.run(apply))
rows = np.random.default_rng(0).normal(size=[64, 3]).astype("float32")
for x in strategy.experimental_distribute_dataset(
    tf.data.Dataset.from_tensor_slices(rows).batch(8)
):
    first(x)
    second()
