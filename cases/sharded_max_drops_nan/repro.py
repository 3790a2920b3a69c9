"""A step is taken if the largest element of a sharded gradient is finite."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from data import GRADIENTS
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe

mesh = Mesh(np.array(replicheck_probe.devices()), ("batch",))


def is_healthy(gradient: Any) -> Any:
    return jnp.isfinite(jnp.max(jnp.abs(gradient)))


for name, gradient in GRADIENTS.items():
    split = jax.device_put(gradient, NamedSharding(mesh, PartitionSpec("batch")))
    replicheck_probe.record(f"{name}/steps_taken", 1.0 + jax.jit(is_healthy)(split))
