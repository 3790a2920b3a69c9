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

"""Eight signals of 12 steps, and how many steps are transformed."""

import numpy as np

SIGNALS = np.random.RandomState(0).normal(size=[8, 12]).astype(np.float32)
LENGTH = 5


# ---- main

"""The spectrum of the first steps of some signals, whose time axis is split."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec


mesh = Mesh(np.array(device_setup.devices()), ("time",))


def spectrum(signals: Any) -> Any:
    return jnp.fft.fft(signals, n=LENGTH)


signals = jax.device_put(SIGNALS, NamedSharding(mesh, PartitionSpec(None, "time")))
device_setup.record("spectrum", jax.jit(spectrum)(signals))
