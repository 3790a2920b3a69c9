"""The dataset asks to be sharded by batches, so every worker reads the one file."""

import tensorflow as tf
from workers import BATCH, add_up, count_examples, join_cluster, parse, write_files

import replicheck_probe

strategy = join_cluster()
dataset = tf.data.TextLineDataset(write_files(1)).map(parse).batch(BATCH)
options = tf.data.Options()
options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
dataset = dataset.with_options(options)
replicheck_probe.record("times_seen", add_up(strategy, dataset, count_examples))
