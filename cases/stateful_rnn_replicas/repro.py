"""An RNN reads a long batch of sequences in two chunks, and keeps its state between them."""

import keras
import tensorflow as tf
from data import CHUNKS, WEIGHTS

import replicheck_probe

with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    inputs = keras.Input(batch_shape=CHUNKS.shape[1:])
    model = keras.Model(inputs, keras.layers.SimpleRNN(3, stateful=True)(inputs))
    model.set_weights(WEIGHTS)
for number, chunk in enumerate(CHUNKS):
    state = model.predict(chunk, len(chunk), verbose=0)
    replicheck_probe.record(f"chunk{number}/state", state)
