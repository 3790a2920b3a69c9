"""All workers shuffle with one seed, so they take their shares from the same order."""

import tensorflow as tf
from workers import BATCH, ROWS, add_up, count_examples, join_cluster

import replicheck_probe

strategy = join_cluster()
dataset = tf.data.Dataset.from_tensor_slices(tf.range(ROWS))
dataset = dataset.shuffle(ROWS, seed=1).batch(BATCH)
replicheck_probe.record("times_seen", add_up(strategy, dataset, count_examples))
