"""The losses are summed, each weighted by one over the number of tokens in the whole batch."""

import keras
import tensorflow as tf
from data import LEARNING_RATE, TABLE, TARGETS, TOKENS

import replicheck_probe

loss, weights = keras.losses.MeanSquaredError("sum"), (TOKENS != 0) / (TOKENS != 0).sum()
with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    embedding = keras.layers.Embedding(*TABLE.shape, mask_zero=True)
    model = keras.Sequential([keras.Input(TOKENS.shape[1:], dtype="int32"), embedding])
    model.set_weights([TABLE])
    model.compile(keras.optimizers.SGD(LEARNING_RATE), loss)
model.fit(TOKENS, TARGETS, len(TOKENS), sample_weight=weights, shuffle=False, verbose=0)
replicheck_probe.record("update", model.get_weights()[0] - TABLE)
