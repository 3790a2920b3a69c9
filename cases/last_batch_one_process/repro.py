"""Keras shares out 28 examples in batches of 8. The devices could share the last 4 equally."""

import keras
import tensorflow as tf
from data import X, Y
from model import build, join_cluster

import replicheck_probe

join_cluster()
keras.distribution.set_distribution(keras.distribution.DataParallel())
dataset = tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)
replicheck_probe.record("loss", build().evaluate(dataset, verbose=0))
