"""Every process calls `predict` on the same dataset, which Keras shares out among them."""

import keras
import tensorflow as tf
from data import X
from model import build, join_cluster

import replicheck_probe

join_cluster()
keras.distribution.set_distribution(keras.distribution.DataParallel())
model = build()
dataset = tf.data.Dataset.from_tensor_slices(X).batch(8)
replicheck_probe.record("outputs", model.predict(dataset, verbose=0))
