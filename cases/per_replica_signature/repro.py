"""The step that calls strategy.run declares its batch as one tensor."""

from typing import Any

import tensorflow as tf
from data import BATCH, ERRORS

import replicheck_probe

strategy = tf.distribute.MirroredStrategy(replicheck_probe.devices())


def replica_step(errors: Any) -> Any:
    return tf.reduce_sum(errors**2) / BATCH


def global_step(shares: Any) -> Any:
    return strategy.reduce("SUM", strategy.run(replica_step, args=(shares,)), axis=None)


dataset = tf.data.Dataset.from_tensor_slices(ERRORS).batch(BATCH)
distributed = strategy.experimental_distribute_dataset(dataset)
compiled_step = tf.function(global_step, input_signature=[tf.TensorSpec([None])])
for step, shares in enumerate(distributed):
    replicheck_probe.record(f"step{step}/loss", compiled_step(shares).numpy())
