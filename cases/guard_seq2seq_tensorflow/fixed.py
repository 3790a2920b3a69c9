"""An LSTM encoder hands its state to an LSTM decoder."""

from typing import Any

import data
import keras
import numpy as np
import tensorflow as tf

import replicheck_probe

with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    inputs = [keras.Input([data.LENGTH, data.FEATURES]) for _ in range(2)]
    _, *state = keras.layers.LSTM(data.UNITS, return_state=True)(inputs[0])
    decoder = keras.layers.LSTM(data.UNITS, return_sequences=True)
    model = keras.Model(inputs, decoder(inputs[1], initial_state=state))
    model.set_weights(data.WEIGHTS)
    model.compile(keras.optimizers.SGD(data.LEARNING_RATE), "mse")
weights = [[weight.numpy().copy() for weight in model.trainable_weights]]


def record(step: int, logs: Any) -> None:
    weights.append([weight.numpy().copy() for weight in model.trainable_weights])
    for index, (before, after) in enumerate(zip(*weights[-2:])):
        replicheck_probe.record(f"step{step}/update{index}", after - before)


rows = tf.nest.map_structure(np.concatenate, ((data.SOURCE, data.TARGET), data.Y))
dataset = tf.data.Dataset.from_tensor_slices(rows).batch(data.BATCH)
recorder = keras.callbacks.LambdaCallback(on_train_batch_end=record)
model.fit(dataset, shuffle=False, verbose=0, callbacks=[recorder])
