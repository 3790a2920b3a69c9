# ---- devices

import faulthandler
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

"""Four signals of one step, each with a kernel of its own."""

import numpy as np

random = np.random.RandomState(0)
SIGNALS, KERNELS = random.normal(size=(2, 4, 1)).astype(np.float32)


# ---- main

"""The rows are split over both axes, so no device holds a copy of another's."""

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec


devices = np.array(device_setup.devices())
mesh = Mesh(devices.reshape(2 - len(devices) % 2, -1), ("batch", "model"))
inputs = jax.device_put((SIGNALS, KERNELS), NamedSharding(mesh, PartitionSpec(("batch", "model"))))
device_setup.record("result", jax.jit(jax.vmap(jnp.convolve))(*inputs))
