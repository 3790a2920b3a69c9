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

EXPECTED_NAME = "gradient"
EXPECTED_VALUE = numpy.array(
    [1.49407911, 0.0, -0.205158263, -0.541028053, -2.55298972, 0.0, 1.51805478, 0.0, -0.742165029,
     0.815388918, 0.0, -0.141425341, 1.53277922, 0.0, 1.62430623, 0.0]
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

"""A signal of 16 steps, and a weight for each of its 15 windows."""

import numpy as np

random = np.random.RandomState(0)
SIGNAL = random.normal(size=16).astype(np.float32)
WEIGHTS = random.normal(size=15).astype(np.float32)


# ---- main

"""Max pooling with a window of 2 and a stride of 1, along an axis that is split."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec


mesh = Mesh(np.array(device_setup.devices()), ("time",))


def pool(signal: Any) -> Any:
    return jax.lax.reduce_window(signal, -np.inf, jax.lax.max, (2,), (1,), "VALID")


signal = jax.device_put(SIGNAL, NamedSharding(mesh, PartitionSpec("time")))
device_setup.record("pooled", jax.jit(pool)(signal))
device_setup.record("gradient", jax.jit(jax.grad(lambda x: jnp.dot(pool(x), WEIGHTS)))(signal))
