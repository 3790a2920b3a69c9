"""One step of float8 training, which notes the largest input to choose its next scale."""

import keras
import tensorflow as tf
from data import INPUTS, TARGETS

import replicheck_probe

with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(2)])
    model.quantize("float8")
    model.compile("sgd", "mse")
model.fit(INPUTS, TARGETS, len(INPUTS), shuffle=False, verbose=0)
replicheck_probe.record("largest_input", model.layers[0].inputs_amax_history.numpy()[0])
