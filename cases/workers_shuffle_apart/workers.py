"""A cluster of workers, and one pass over a dataset of numbered examples."""

import json
import os
from typing import Any, Callable

import tensorflow as tf

import replicheck_probe

ROWS, BATCH = 32, 8


def join_cluster() -> Any:
    cluster = replicheck_probe.cluster()
    task = {"type": "worker", "index": cluster.rank}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": cluster.workers}, "task": task})
    return tf.distribute.MultiWorkerMirroredStrategy()


def add_up(strategy: Any, dataset: Any, step: Callable[..., Any]) -> Any:
    """Returns the sum of the step's results, over all batches and all workers."""
    run = tf.function(lambda batch: strategy.reduce("SUM", strategy.run(step, (batch,)), axis=None))
    return sum(run(batch).numpy() for batch in strategy.experimental_distribute_dataset(dataset))


def count_examples(batch: Any) -> Any:
    """Returns how often each example is in the batch."""
    return tf.reduce_sum(tf.one_hot(batch, ROWS), axis=0)
