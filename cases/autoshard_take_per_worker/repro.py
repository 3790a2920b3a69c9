"""The first 8 examples of the files are held out for validation, and the rest are for training."""

import tensorflow as tf
from workers import BATCH, add_up, count_examples, join_cluster, parse, write_files

import replicheck_probe

HELD_OUT = 8

strategy = join_cluster()
dataset = tf.data.TextLineDataset(write_files(4)).map(parse)
validation = dataset.take(HELD_OUT).batch(BATCH)
training = dataset.skip(HELD_OUT).batch(BATCH)
replicheck_probe.record("validation", add_up(strategy, validation, count_examples))
replicheck_probe.record("training", add_up(strategy, training, count_examples))
