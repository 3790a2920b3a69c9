"""Makes each replica's running total inside its first step, as gradient accumulators do."""

import numpy as np
import tensorflow as tf

strategy = tf.distribute.MirroredStrategy()
with strategy.scope():
    w = tf.Variable(tf.ones([3]))
totals = []
with strategy.scope():  # TensorFlow cannot read this one outside a replica
    seen = tf.Variable(0.0, False, synchronization=tf.VariableSynchronization.ON_READ)


def accumulate(x):
    with tf.GradientTape() as tape:
        loss = tf.nn.compute_average_loss(tf.reduce_sum(tf.square(x * w - 1), 1))
    gradient = tape.gradient(loss, w)
    if not totals:
        on_read = tf.VariableSynchronization.ON_READ
        summed = tf.VariableAggregation.SUM
        totals.append(
            tf.Variable(tf.zeros([3]), False, synchronization=on_read, aggregation=summed)
        )
    totals[0].assign_add(gradient)
    seen.assign_add(loss)


step = tf.function(lambda x: strategy.run(accumulate, (x,)))
rows = np.random.default_rng(0).normal(size=[64, 3]).astype("float32")
batches = strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensors(rows).repeat(8))
for x in batches:
    step(x)
    w.assign_sub(0.01 * totals[0].read_value())
    totals[0].assign(tf.zeros([3]))
    print(f"first weight {w.numpy()[0]:.5f}")
