"""The script shares out the examples before it makes batches, so all processes have as many."""

import jax
import keras
import tensorflow as tf
from data import X, Y
from model import build, join_cluster

import replicheck_probe

join_cluster()
keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))
dataset = tf.data.Dataset.from_tensor_slices((X, Y))
dataset = dataset.shard(jax.process_count(), jax.process_index()).batch(8 // jax.process_count())
replicheck_probe.record("loss", build().evaluate(dataset, verbose=0))
