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

"""A sequence of eight rows."""

import numpy as np

ROWS = np.random.RandomState(0).normal(size=[8, 3]).astype(np.float32)


# ---- main

"""The ring's axes are named in the mesh's order."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec


RING = ("data", "model")
count = device_setup.device_count()


def previous_rows(rows: Any) -> Any:
    halo = jax.lax.ppermute(rows[-1:], RING, [(i, (i + 1) % count) for i in range(count)])
    return jnp.concatenate([halo, rows[:-1]])


grid = np.array(device_setup.devices()).reshape(min(count, 2), -1)
mesh, split = Mesh(grid, ("data", "model")), PartitionSpec(RING)
shift = jax.shard_map(previous_rows, mesh=mesh, in_specs=split, out_specs=split)
device_setup.record("previous", np.asarray(jax.jit(shift)(ROWS)))
