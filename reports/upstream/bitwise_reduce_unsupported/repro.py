# ---- devices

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

"""Three words of flags for each of eight examples, with one bit set in each."""

import numpy as np

FLAGS = (1 << np.random.RandomState(0).randint(0, 12, [8, 3])).astype(np.int32)


# ---- main

"""The bit flags of a batch are combined with a bitwise or, across the devices."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec


mesh = Mesh(np.array(device_setup.devices()), ("batch",))


def raised_anywhere(flags: Any) -> Any:
    return jax.lax.reduce(flags, jnp.int32(0), jax.lax.bitwise_or, (0,))


flags = jax.device_put(FLAGS, NamedSharding(mesh, PartitionSpec("batch")))
device_setup.record("flags", jax.jit(raised_anywhere)(flags))
