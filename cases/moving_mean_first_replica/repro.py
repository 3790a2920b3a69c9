"""The moving mean of `BatchNormalization` should follow the mean of the whole batch."""

from typing import Any

import data
import keras
import tensorflow as tf

import replicheck_probe

with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    layer = keras.layers.BatchNormalization(momentum=data.MOMENTUM)
    model = keras.Sequential([keras.Input([data.FEATURES]), layer])
    model.compile("sgd", "mse")


def record(step: int, logs: Any) -> None:
    replicheck_probe.record(f"step{step}/moving_mean", layer.moving_mean.numpy())


x = data.BATCHES.reshape(-1, data.FEATURES)
dataset = tf.data.Dataset.from_tensor_slices((x, x)).batch(data.BATCH)
recorder = keras.callbacks.LambdaCallback(on_train_batch_end=record)
model.fit(dataset, shuffle=False, verbose=0, callbacks=[recorder])
