"""The workers read a small test set, which is stored in one file."""

import tensorflow as tf
from workers import BATCH, add_up, count_examples, join_cluster, parse, write_files

import replicheck_probe

strategy = join_cluster()
dataset = tf.data.TextLineDataset(write_files(1)).map(parse).batch(BATCH)
replicheck_probe.record("times_seen", add_up(strategy, dataset, count_examples))
