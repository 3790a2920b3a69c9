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
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=%d" % DEVICES_HERE

import jax
import numpy

random.seed(0)
numpy.random.seed(0)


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


# ---- main

"""Every process holds the same batch, in NumPy's default type, and spreads it over the mesh."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


rank, coordinator, workers = device_setup.cluster()
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(coordinator, len(workers), rank)
by_rows = NamedSharding(Mesh(np.array(jax.devices()), ("data",)), PartitionSpec("data"))
batch = np.random.RandomState(0).normal(size=[8, 3])
spread = jax.device_put(batch, by_rows)
device_setup.record("mean_square", float(jax.jit(lambda x: (x**2).mean())(spread)))
