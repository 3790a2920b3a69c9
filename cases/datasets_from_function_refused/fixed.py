"""Keras gets a plain dataset of global batches, and distributes it itself."""

import tensorflow as tf
from data import KERNEL, X, Y
from model import build

import replicheck_probe

strategy = tf.distribute.MirroredStrategy(replicheck_probe.devices())
with strategy.scope():
    model = build()
dataset = tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)
model.fit(dataset, steps_per_epoch=2, shuffle=False, verbose=0)
replicheck_probe.record("update", model.get_weights()[0] - KERNEL)
