"""The checkpoint holds only the step, and a resumed run skips that many batches."""

from typing import Any

import tensorflow as tf

import replicheck_probe

strategy = tf.distribute.MirroredStrategy(replicheck_probe.devices())
dataset = tf.data.Dataset.from_tensor_slices(tf.range(32.0)).batch(8)


def run(steps: int) -> Any:
    """Resumes if there is a checkpoint, and returns the sum of each batch that it reads."""
    step = tf.Variable(0, dtype=tf.int64)
    checkpoint = tf.train.Checkpoint(step=step)
    checkpoint.restore(tf.train.latest_checkpoint("saved"))
    iterator = iter(strategy.experimental_distribute_dataset(dataset.skip(step)))
    sums = []
    for _ in range(steps):
        shares = strategy.run(tf.reduce_sum, (next(iterator),))
        sums.append(float(strategy.reduce("SUM", shares, axis=None)))
        step.assign_add(1)
    checkpoint.save("saved/state")
    return sums


replicheck_probe.record("first_run", run(2))
replicheck_probe.record("resumed_run", run(2))
