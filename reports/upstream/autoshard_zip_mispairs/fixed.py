# ---- devices

import collections
import os
import random
import socket
import subprocess
import sys
import time
import types

DEVICE_COUNT = int(os.environ.get("DEVICES", 2))  # virtual ones, on the CPU
os.environ["CUDA_VISIBLE_DEVICES"] = ""
PROCESS_COUNT = min(2, DEVICE_COUNT)
DEVICES_HERE = DEVICE_COUNT // PROCESS_COUNT

if "JOB_RANK" not in os.environ:  # start this script once for each rank
    _ports = [socket.socket() for _ in range(PROCESS_COUNT + 1)]
    for _port in _ports:
        _port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        _port.bind(("127.0.0.1", 0))
    os.environ["JOB_ADDRESSES"] = " ".join("%s:%d" % _port.getsockname() for _port in _ports)
    _ranks = [
        subprocess.Popen([sys.executable] + sys.argv, env=dict(os.environ, JOB_RANK=str(_rank)))
        for _rank in range(PROCESS_COUNT)
    ]
    while {_rank.poll() for _rank in _ranks} in ({None}, {None, 0}):
        time.sleep(0.1)
    _failed = any(_rank.poll() for _rank in _ranks)
    for _rank in _ranks:
        _rank.kill()
    sys.exit(_failed)
os.environ["KERAS_BACKEND"] = "tensorflow"

import numpy
import tensorflow

tensorflow.config.set_logical_device_configuration(
    tensorflow.config.list_physical_devices("CPU")[0],
    [tensorflow.config.LogicalDeviceConfiguration() for _ in range(DEVICES_HERE)],
)
tensorflow.random.set_seed(0)
random.seed(0)
numpy.random.seed(0)

EXPECTED_NAME = "examples"
EXPECTED_VALUE = numpy.array(
    32.0
)


def _shape(value):
    if not isinstance(value, (list, tuple)):
        return None if hasattr(value, "items") else tuple(getattr(value, "shape", ()))
    shapes = set(map(_shape, value)) or {()}
    return None if len(shapes) > 1 or None in shapes else (len(value),) + shapes.pop()


def _record(name, value):
    if hasattr(value, "items"):
        for key, item in value.items():
            _record("%s/%s" % (name, key), item)
        return
    if isinstance(value, (list, tuple)) and _shape(value) is None:
        return _record(name, dict(enumerate(value)))
    value = numpy.array(value)
    print(name, value.shape, value.ravel()[:6], flush=True)
    if name == EXPECTED_NAME:
        shapes = value.shape, EXPECTED_VALUE.shape
        assert shapes[0] == shapes[1], "%s has the shape %s, not %s" % ((name,) + shapes)
        numpy.testing.assert_allclose(
            value.astype(EXPECTED_VALUE.dtype), EXPECTED_VALUE, rtol=0.0001, atol=1e-05, err_msg=name
        )


device_setup = types.SimpleNamespace(
    device_count=lambda: DEVICE_COUNT,
    devices=lambda: ["/cpu:%d" % i for i in range(DEVICES_HERE)],
    record=_record,
    cluster=lambda: collections.namedtuple("Cluster", "rank coordinator workers")(
        rank=int(os.environ["JOB_RANK"]),
        coordinator=os.environ["JOB_ADDRESSES"].split()[0],
        workers=os.environ["JOB_ADDRESSES"].split()[1:],
    ),
)


# ---- workers

"""A cluster of workers, files of numbered examples, and one pass over a dataset."""

import json
import os
import tempfile
from typing import Any, Callable, List

import numpy as np
import tensorflow as tf


ROWS, BATCH = 32, 8


def join_cluster() -> Any:
    cluster = device_setup.cluster()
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


# ---- main

"""The dataset asks to be sharded by batches, so that TensorFlow does not try its files first."""

from typing import Any


def count_pairs(batch: Any) -> Any:
    """Returns how often each input comes with each label."""
    inputs, labels = batch
    return tf.matmul(tf.one_hot(inputs, ROWS), tf.one_hot(labels, ROWS), transpose_a=True)


strategy = join_cluster()
inputs = tf.data.TextLineDataset(write_files(4)).map(parse)
labels = tf.data.Dataset.from_tensor_slices(tf.range(ROWS, dtype=tf.int64))
dataset = tf.data.Dataset.zip((inputs, labels)).batch(BATCH)
options = tf.data.Options()
options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
dataset = dataset.with_options(options)
pairs = add_up(strategy, dataset, count_pairs)
device_setup.record("examples", pairs.sum())
device_setup.record("right_pairs", pairs.trace())
