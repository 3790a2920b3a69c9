"""The batches come from a dataset, which starts again each time that it is read."""

import keras
import tensorflow as tf
from data import INPUTS, TARGETS

import replicheck_probe

with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    model = keras.Sequential([keras.Input([3]), keras.layers.Rescaling(2.0)])
    model.compile(loss="mse")
batches = tf.data.Dataset.from_tensor_slices((INPUTS, TARGETS))
replicheck_probe.record("loss", model.evaluate(batches, verbose=0))
