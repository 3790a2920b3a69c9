"""The state is an input of the model, so that it is split among the replicas with the batch."""

import keras
import numpy as np
import tensorflow as tf
from data import CHUNKS, WEIGHTS

import replicheck_probe

with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    inputs, before = keras.Input(CHUNKS.shape[2:]), keras.Input([3])
    model = keras.Model([inputs, before], keras.layers.SimpleRNN(3)(inputs, initial_state=before))
    model.set_weights(WEIGHTS)
state = np.zeros([CHUNKS.shape[1], 3], np.float32)
for number, chunk in enumerate(CHUNKS):
    state = model.predict([chunk, state], len(chunk), verbose=0)
    replicheck_probe.record(f"chunk{number}/state", state)
