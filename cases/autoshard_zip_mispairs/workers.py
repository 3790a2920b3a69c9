"""A cluster of workers, files of numbered examples, and one pass over a dataset."""

import json
import os
import tempfile
from typing import Any, Callable, List

import numpy as np
import tensorflow as tf

import replicheck_probe

ROWS, BATCH = 32, 8


def join_cluster() -> Any:
    cluster = replicheck_probe.cluster()
    task = {"type": "worker", "index": cluster.rank}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": cluster.workers}, "task": task})
    return tf.distribute.MultiWorkerMirroredStrategy()


def write_files(count: int) -> List[str]:
    """Writes the numbers from 0 to ROWS - 1, one on each line, into this many files."""
    folder = tempfile.mkdtemp()
    paths = [os.path.join(folder, f"part{index}.txt") for index in range(count)]
    for path, numbers in zip(paths, np.split(np.arange(ROWS), count)):
        np.savetxt(path, numbers, fmt="%d")
    return paths


def parse(line: Any) -> Any:
    return tf.strings.to_number(line, tf.int64)


def add_up(strategy: Any, dataset: Any, step: Callable[..., Any]) -> Any:
    """Returns the sum of the step's results, over all batches and all workers."""
    run = tf.function(lambda batch: strategy.reduce("SUM", strategy.run(step, (batch,)), axis=None))
    return sum(run(batch).numpy() for batch in strategy.experimental_distribute_dataset(dataset))
