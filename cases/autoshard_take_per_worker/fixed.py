"""The dataset asks to be sharded by batches, which happens after `take` and `skip`."""

import tensorflow as tf
from workers import BATCH, add_up, count_examples, join_cluster, parse, write_files

import replicheck_probe

HELD_OUT = 8

strategy = join_cluster()
dataset = tf.data.TextLineDataset(write_files(4)).map(parse)
options = tf.data.Options()
options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
dataset = dataset.with_options(options)
validation = dataset.take(HELD_OUT).batch(BATCH)
training = dataset.skip(HELD_OUT).batch(BATCH)
replicheck_probe.record("validation", add_up(strategy, validation, count_examples))
replicheck_probe.record("training", add_up(strategy, training, count_examples))
