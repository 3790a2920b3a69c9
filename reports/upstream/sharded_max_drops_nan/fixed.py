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

EXPECTED_NAME = "diverged/steps_taken"
EXPECTED_VALUE = numpy.array(
    1.0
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
)


# ---- data

"""Two gradients, the second with one NaN."""

import numpy as np

FINITE = np.random.RandomState(0).normal(size=8).astype(np.float32)
GRADIENTS = {"finite": FINITE, "diverged": np.where(np.arange(8) == 5, np.float32("nan"), FINITE)}


# ---- main

"""Each element is tested before the reduction, so no NaN has to cross devices."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec


mesh = Mesh(np.array(device_setup.devices()), ("batch",))


def is_healthy(gradient: Any) -> Any:
    return jnp.all(jnp.isfinite(gradient))


for name, gradient in GRADIENTS.items():
    split = jax.device_put(gradient, NamedSharding(mesh, PartitionSpec("batch")))
    device_setup.record(f"{name}/steps_taken", 1.0 + jax.jit(is_healthy)(split))
