"""Adam's update hides the gradient's scale, so its moments are recorded too."""

from typing import Any

import data
import keras
import numpy as np
import tensorflow as tf

import replicheck_probe

with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    model = keras.Sequential(
        [keras.Input([data.FEATURES]), keras.layers.Dense(data.OUTPUTS, use_bias=False)]
    )
    model.set_weights(data.WEIGHTS)
    optimizer = keras.optimizers.Adam(data.LEARNING_RATE, data.BETA_1, data.BETA_2, data.EPSILON)
    model.compile(optimizer, "mse")
weights = [[weight.numpy().copy() for weight in model.trainable_weights]]


def record(step: int, logs: Any) -> None:
    weights.append([weight.numpy().copy() for weight in model.trainable_weights])
    for index, (before, after) in enumerate(zip(*weights[-2:])):
        replicheck_probe.record(f"step{step}/update{index}", after - before)
    slots = (variable for variable in optimizer.variables if len(variable.shape))
    for moment, slot in zip(["momentum", "velocity"], slots):
        replicheck_probe.record(f"step{step}/{moment}", slot.numpy())


rows = np.concatenate(data.X), np.concatenate(data.Y)
dataset = tf.data.Dataset.from_tensor_slices(rows).batch(data.BATCH)
recorder = keras.callbacks.LambdaCallback(on_train_batch_end=record)
model.fit(dataset, shuffle=False, verbose=0, callbacks=[recorder])
