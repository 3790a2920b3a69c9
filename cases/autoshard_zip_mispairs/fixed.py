"""The dataset asks to be sharded by batches, so that TensorFlow does not try its files first."""

from typing import Any

import tensorflow as tf
from workers import BATCH, ROWS, add_up, join_cluster, parse, write_files

import replicheck_probe


def count_pairs(batch: Any) -> Any:
    """Returns how often each input comes with each label."""
    inputs, labels = batch
    return tf.matmul(tf.one_hot(inputs, ROWS), tf.one_hot(labels, ROWS), transpose_a=True)


strategy = join_cluster()
inputs = tf.data.TextLineDataset(write_files(4)).map(parse)
labels = tf.data.Dataset.from_tensor_slices(tf.range(ROWS, dtype=tf.int64))
dataset = tf.data.Dataset.zip((inputs, labels)).batch(BATCH)
options = tf.data.Options()
options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
dataset = dataset.with_options(options)
pairs = add_up(strategy, dataset, count_pairs)
replicheck_probe.record("examples", pairs.sum())
replicheck_probe.record("right_pairs", pairs.trace())
