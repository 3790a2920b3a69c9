"""The kernel is drawn on one device, and split afterwards."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe


def initialize(key: Any) -> Any:
    return jax.random.normal(key, [8, 4])


devices = np.array(replicheck_probe.devices())
mesh = Mesh(devices.reshape(-1, min(len(devices), 2)), ("data", "model"))
split = NamedSharding(mesh, PartitionSpec("model"))
kernel = jax.device_put(initialize(jax.random.PRNGKey(0)), split)
replicheck_probe.record("kernel", np.asarray(jax.jit(lambda kernel: kernel * 0.1)(kernel)))
