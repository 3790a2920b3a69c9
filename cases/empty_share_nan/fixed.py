"""The replicas return a loss for each example, and the strategy takes the mean of them all."""

from typing import Any

import tensorflow as tf
from data import BATCH, ERRORS

import replicheck_probe

strategy = tf.distribute.MirroredStrategy(replicheck_probe.devices())


def replica_step(errors: Any) -> Any:
    return errors**2


def global_step(shares: Any) -> Any:
    return strategy.reduce("MEAN", strategy.run(replica_step, args=(shares,)), axis=0)


compiled_step = tf.function(global_step)
dataset = tf.data.Dataset.from_tensor_slices(ERRORS).batch(BATCH)
for step, shares in enumerate(strategy.experimental_distribute_dataset(dataset)):
    replicheck_probe.record(f"step{step}/loss", compiled_step(shares).numpy())
