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

EXPECTED_NAME = "3 taps"
EXPECTED_VALUE = numpy.array(
    [7.89853191, 3.3579433, 1.54298377]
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

"""A signal of 8 steps, and a weight for each step of the upsampled signal."""

import numpy as np

random = np.random.RandomState(0)
SIGNAL = random.normal(size=8).astype(np.float32)
WEIGHTS = random.normal(size=18).astype(np.float32)


# ---- main

"""The zeros are put between the steps first, so the convolution has no input dilation."""

from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec


mesh = Mesh(np.array(device_setup.devices()), ("weights",))


def kernel_gradient(taps: int, spec: Any) -> Any:
    def loss(kernel: Any) -> Any:
        signal, filters = SIGNAL[None, :, None], kernel[:, None, None]
        spread = jax.lax.pad(signal, 0.0, [(0, 0, 0), (taps - 1, taps - 1, 1), (0, 0, 0)])
        layout = ("NWC", "WIO", "NWC")
        upsampled = jax.lax.conv_general_dilated(
            spread, filters, (1,), "VALID", dimension_numbers=layout
        ).ravel()
        return upsampled @ WEIGHTS[: upsampled.size]

    def gradient(kernel: Any) -> Any:
        return jax.lax.with_sharding_constraint(jax.grad(loss)(kernel), NamedSharding(mesh, spec))

    whole = NamedSharding(mesh, PartitionSpec())
    return jax.jit(gradient, out_shardings=whole)(np.ones(taps, np.float32))


device_setup.record("3 taps", kernel_gradient(3, PartitionSpec("weights")))
device_setup.record("4 taps", kernel_gradient(4, PartitionSpec("weights")))
