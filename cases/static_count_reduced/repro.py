"""Each replica returns its summed loss and the static size of its share, and both are summed."""

from typing import Any, Tuple

import tensorflow as tf
from data import BATCH, ERRORS

import replicheck_probe


def replica_step(errors: Any) -> Tuple[Any, Any]:
    return tf.reduce_sum(errors**2), errors.shape[0]


strategy = tf.distribute.MirroredStrategy(replicheck_probe.devices())
dataset = tf.data.Dataset.from_tensor_slices(ERRORS).batch(BATCH)
(shares,) = strategy.experimental_distribute_dataset(dataset)
total, count = strategy.reduce("SUM", strategy.run(replica_step, args=(shares,)), axis=None)
replicheck_probe.record("loss", float(total) / int(count))
