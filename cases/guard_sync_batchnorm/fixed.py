"""A dense layer learns through a BatchNormalization that is synchronised across the replicas."""

from typing import Any

import data
import keras
import numpy as np
import tensorflow as tf

import replicheck_probe

with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    norm = keras.layers.BatchNormalization(
        momentum=data.MOMENTUM, epsilon=data.EPSILON, synchronized=True
    )
    dense = keras.layers.Dense(data.FEATURES, use_bias=False)
    model = keras.Sequential([keras.Input([data.FEATURES]), dense, norm])
    model.set_weights(data.WEIGHTS + data.MOVING)
    optimizer = keras.optimizers.SGD(data.LEARNING_RATE)
    model.compile(optimizer, "mse")
weights = [[weight.numpy().copy() for weight in model.trainable_weights]]


def record(step: int, logs: Any) -> None:
    weights.append([weight.numpy().copy() for weight in model.trainable_weights])
    for index, (before, after) in enumerate(zip(*weights[-2:])):
        replicheck_probe.record(f"step{step}/update{index}", after - before)
    replicheck_probe.record(f"step{step}/mean", norm.moving_mean.numpy())
    replicheck_probe.record(f"step{step}/variance", norm.moving_variance.numpy())


rows = np.concatenate(data.X), np.concatenate(data.Y)
dataset = tf.data.Dataset.from_tensor_slices(rows).batch(data.BATCH)
recorder = keras.callbacks.LambdaCallback(on_train_batch_end=record)
model.fit(dataset, shuffle=False, verbose=0, callbacks=[recorder])
