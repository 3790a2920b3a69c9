# ---- devices

import collections
import os
import random
import socket
import subprocess
import sys
import time
import types

DEVICE_COUNT = int(os.environ.get("DEVICES", 4))  # virtual ones, on the CPU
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
os.environ["KERAS_BACKEND"] = "jax"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=%d" % DEVICES_HERE

import jax
import numpy

import keras

keras.utils.set_random_seed(0)
random.seed(0)
numpy.random.seed(0)

EXPECTED_NAME = "loss"
EXPECTED_VALUE = numpy.array(
    5.48793888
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
    devices=jax.local_devices,
    record=_record,
    cluster=lambda: collections.namedtuple("Cluster", "rank coordinator workers")(
        rank=int(os.environ["JOB_RANK"]),
        coordinator=os.environ["JOB_ADDRESSES"].split()[0],
        workers=os.environ["JOB_ADDRESSES"].split()[1:],
    ),
)


# ---- data

"""Examples and weights, in plain NumPy so that the reference can share them."""

import numpy as np

random = np.random.RandomState(0)
X = random.normal(size=[32, 4]).astype(np.float32)
Y = random.normal(size=[32, 2]).astype(np.float32)
KERNEL = random.normal(size=[4, 2]).astype(np.float32)


# ---- model

"""One dense layer with known weights, and the job that it runs in."""

from typing import Any

import jax
import keras


def join_cluster() -> None:
    rank, coordinator, workers = device_setup.cluster()
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(coordinator, len(workers), rank)


def build() -> Any:
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(2, use_bias=False)])
    model.set_weights([KERNEL])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    return model


# ---- main

"""The mesh has the batch axis first, which is the order that Keras assumes."""

import tensorflow as tf


join_cluster()
parts = min(device_setup.device_count(), 2)
copies = device_setup.device_count() // parts
mesh = keras.distribution.DeviceMesh((copies, parts), ("batch", "model"))
layouts = keras.distribution.LayoutMap(mesh)
layouts[".*kernel"] = (None, "model")
keras.distribution.set_distribution(
    keras.distribution.ModelParallel(layout_map=layouts, batch_dim_name="batch")
)
dataset = tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)
device_setup.record("loss", build().evaluate(dataset, verbose=0))
