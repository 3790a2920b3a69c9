"""A TensorFlow loop that keeps its place in the data in its checkpoint."""

import sys

import numpy as np
import tensorflow as tf

FIXED = "fixed" in sys.argv
strategy = tf.distribute.MirroredStrategy()
x = np.random.default_rng(0).normal(size=[192, 4]).astype("float32")
dataset = tf.data.Dataset.from_tensor_slices((x, np.sin(x[:, :1]))).batch(16)
with strategy.scope():
    weights = tf.Variable(tf.fill([4, 1], 0.1), aggregation=tf.VariableAggregation.SUM)
step = tf.Variable(0, dtype=tf.int64)


def train_step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum((tf.tanh(x @ weights) - y) ** 2) / 16
    weights.assign_sub(0.05 * tape.gradient(loss, weights))
    return loss


@tf.function
def train(batch):
    return strategy.reduce("SUM", strategy.run(train_step, batch), axis=None)


iterator = iter(strategy.experimental_distribute_dataset(dataset))
checkpoint = tf.train.Checkpoint(weights=weights, step=step, **{} if FIXED else {"data": iterator})
checkpoint.restore(tf.train.latest_checkpoint("saved"))
if FIXED:
    iterator = iter(strategy.experimental_distribute_dataset(dataset.skip(step)))
for batch in iterator:
    print(f"loss {train(batch):.4f}")
    if step.assign_add(1) % 4 == 0:
        checkpoint.save("saved/state")
