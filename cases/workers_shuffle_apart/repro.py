"""Each worker has a seed of its own, and shuffles the whole dataset with it."""

import tensorflow as tf
from workers import BATCH, ROWS, add_up, count_examples, join_cluster

import replicheck_probe

strategy = join_cluster()
dataset = tf.data.Dataset.from_tensor_slices(tf.range(ROWS))
dataset = dataset.shuffle(ROWS, seed=replicheck_probe.cluster().rank + 1).batch(BATCH)
replicheck_probe.record("times_seen", add_up(strategy, dataset, count_examples))
