"""A function makes the batches of one replica, and the strategy distributes them."""

from typing import Any

import tensorflow as tf
from data import KERNEL, X, Y
from model import build

import replicheck_probe


def make_dataset(context: Any) -> Any:
    return tf.data.Dataset.from_tensor_slices((X, Y)).batch(context.get_per_replica_batch_size(8))


strategy = tf.distribute.MirroredStrategy(replicheck_probe.devices())
with strategy.scope():
    model = build()
dataset = strategy.distribute_datasets_from_function(make_dataset)
model.fit(dataset, steps_per_epoch=2, shuffle=False, verbose=0)
replicheck_probe.record("update", model.get_weights()[0] - KERNEL)
