# ---- devices

import os
import random
import types

DEVICE_COUNT = int(os.environ.get("DEVICES", 4))  # virtual ones, on the CPU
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

"""Four signals of one step, and four kernels. Each group has two of both."""

import numpy as np

random = np.random.RandomState(0)
SIGNALS = random.normal(size=(4, 4, 1)).astype(np.float32)
KERNELS = random.normal(size=(4, 4, 3)).astype(np.float32)


# ---- main

"""Each group gets a convolution of its own."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec


mesh = Mesh(np.array(device_setup.devices()), ("batch",))
by_rows = NamedSharding(mesh, PartitionSpec("batch"))


def convolve(signals: Any, kernels: Any) -> Any:
    groups = zip(jnp.split(signals, 2), jnp.split(kernels, 2))
    return jnp.concatenate([jax.lax.conv(x, w, (1,), "SAME") for x, w in groups], 1)


inputs = jax.device_put((SIGNALS, KERNELS), by_rows)
device_setup.record("result", jax.jit(convolve)(*inputs))
