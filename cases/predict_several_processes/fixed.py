"""A last layer copies each batch's outputs to every device, so each process can read them all."""

import keras
import tensorflow as tf
from data import X
from model import build, join_cluster

import replicheck_probe

join_cluster()
distribution = keras.distribution.DataParallel()
keras.distribution.set_distribution(distribution)
model = build()
whole = keras.distribution.TensorLayout([None, None], distribution.device_mesh)
gather = keras.layers.Lambda(lambda outputs: keras.distribution.distribute_tensor(outputs, whole))
model = keras.Sequential([model, gather])
dataset = tf.data.Dataset.from_tensor_slices(X).batch(8)
replicheck_probe.record("outputs", model.predict(dataset, verbose=0))
