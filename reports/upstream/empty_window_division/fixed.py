# ---- devices

import faulthandler
import os
import random
import types

DEVICE_COUNT = int(os.environ.get("DEVICES", 2))  # virtual ones, on the CPU
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=%d" % DEVICE_COUNT

import jax
import numpy

random.seed(0)
numpy.random.seed(0)
faulthandler.enable()  # shows where it dies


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
)


# ---- data

"""A signal of 4 steps and 4 channels."""

import numpy as np

random = np.random.RandomState(0)
SIGNAL = random.normal(size=(4, 4)).astype(np.float32)


# ---- main

"""The history is padded first, so that the window never runs over an empty axis."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec


mesh = Mesh(np.array(device_setup.devices()), ("time",))
over_time = NamedSharding(mesh, PartitionSpec("time"))


def with_moving_sum(signal: Any) -> Any:
    over_channels = NamedSharding(mesh, PartitionSpec(None, "time"))
    history = jax.lax.with_sharding_constraint(signal[:0], over_channels)
    padded = jnp.pad(history, [(1, 1), (0, 0)])
    sums = jax.lax.reduce_window(padded, 0.0, jax.lax.add, (1, 2), (1, 1), "VALID")
    return jax.lax.with_sharding_constraint(sums, over_time), 2 * signal


whole = NamedSharding(mesh, PartitionSpec())
sums, doubled = jax.jit(with_moving_sum, out_shardings=whole)(jax.device_put(SIGNAL, over_time))
device_setup.record("result", {"sums": sums, "doubled": doubled})
