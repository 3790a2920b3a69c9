"""A job of several TensorFlow workers that leaves the sharding of its data to the strategy.

The first argument chooses the input pipeline. With `fixed` after it, the pipeline is right.
"""

import sys
import tempfile

import numpy as np
import tensorflow as tf

PIPELINE, FIXED = sys.argv[1], "fixed" in sys.argv
ROWS, BATCH = 128, 16
strategy = tf.distribute.MultiWorkerMirroredStrategy()
x = np.random.default_rng(0).normal(size=[ROWS, 4]).astype("float32")
y = np.sin(x[:, :1])


def from_files(table, count):
    folder = tempfile.mkdtemp()
    paths = [f"{folder}/part{index}.txt" for index in range(count)]
    for path, rows in zip(paths, np.split(table, count), strict=True):
        np.savetxt(path, rows)
    return tf.data.TextLineDataset(paths).map(
        lambda line: tf.strings.to_number(tf.strings.split(line))
    )


def examples_from_files(count):
    return from_files(np.hstack([x, y]), count).map(lambda row: (row[:4], row[4:]))


def make_datasets():
    held_out = tf.data.Dataset.from_tensor_slices((x[:32], y[:32]))
    if PIPELINE == "zip":
        return tf.data.Dataset.zip(
            (from_files(x, 4), tf.data.Dataset.from_tensor_slices(y))
        ), held_out
    if PIPELINE == "take":
        return examples_from_files(4).skip(16), examples_from_files(4).take(16)
    if PIPELINE == "one-file":
        return examples_from_files(1), held_out
    if PIPELINE == "files":
        return examples_from_files(4), held_out
    return tf.data.Dataset.from_tensor_slices((x, y)).shuffle(ROWS, 1 if FIXED else None), held_out


def distribute(dataset):
    options = tf.data.Options()
    if FIXED:
        options.experimental_distribute.auto_shard_policy = (
            tf.data.experimental.AutoShardPolicy.DATA
        )
    return strategy.experimental_distribute_dataset(dataset.batch(BATCH).with_options(options))


with strategy.scope():
    weights = tf.Variable(tf.fill([4, 1], 0.1), aggregation=tf.VariableAggregation.SUM)


def loss_of(x, y):
    return tf.reduce_sum((tf.tanh(x @ weights) - y) ** 2) / BATCH


def train_step(x, y):
    with tf.GradientTape() as tape:
        loss = loss_of(x, y)
    weights.assign_sub(0.05 * tape.gradient(loss, weights))
    return loss


@tf.function
def train(batch):
    return strategy.reduce("SUM", strategy.run(train_step, batch), axis=None)


@tf.function
def validate(batch):
    return strategy.reduce("SUM", strategy.run(loss_of, batch), axis=None)


training, validation = map(distribute, make_datasets())
for epoch in range(2):
    for batch in training:
        train(batch)
    print(
        f"epoch {epoch}: validation loss {np.mean([validate(batch) for batch in validation]):.4f}"
    )
