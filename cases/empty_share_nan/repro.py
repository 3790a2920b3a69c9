"""Each replica takes the mean loss of its share, and the last batch has a single example."""

from typing import Any

import tensorflow as tf
from data import BATCH, ERRORS

import replicheck_probe

strategy = tf.distribute.MirroredStrategy(replicheck_probe.devices())


def replica_step(errors: Any) -> Any:
    return tf.reduce_mean(errors**2)


def global_step(shares: Any) -> Any:
    return strategy.reduce("MEAN", strategy.run(replica_step, args=(shares,)), axis=None)


compiled_step = tf.function(global_step)
dataset = tf.data.Dataset.from_tensor_slices(ERRORS).batch(BATCH)
for step, shares in enumerate(strategy.experimental_distribute_dataset(dataset)):
    replicheck_probe.record(f"step{step}/loss", compiled_step(shares).numpy())
