"""SGD inside a LossScaleOptimizer whose scale doubles after the second step."""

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
    optimizer = keras.mixed_precision.LossScaleOptimizer(
        keras.optimizers.SGD(data.LEARNING_RATE),
        initial_scale=data.FIRST_SCALE,
        dynamic_growth_steps=data.GROWTH_STEPS,
    )
    model.compile(optimizer, "mse")
weights = [[weight.numpy().copy() for weight in model.trainable_weights]]


def record(step: int, logs: Any) -> None:
    weights.append([weight.numpy().copy() for weight in model.trainable_weights])
    for index, (before, after) in enumerate(zip(*weights[-2:])):
        replicheck_probe.record(f"step{step}/update{index}", after - before)
    scale = optimizer.loss_scale if keras.__version__ < "3" else optimizer.dynamic_scale
    replicheck_probe.record(f"step{step}/scale", scale.numpy())


rows = np.concatenate(data.X), np.concatenate(data.Y)
dataset = tf.data.Dataset.from_tensor_slices(rows).batch(data.BATCH)
recorder = keras.callbacks.LambdaCallback(on_train_batch_end=record)
model.fit(dataset, shuffle=False, verbose=0, callbacks=[recorder])
