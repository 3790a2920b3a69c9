"""Each device is given whole sequences before the sum, so that no sum crosses devices."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from data import MASK
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe

mesh = Mesh(np.array(replicheck_probe.devices()), ("devices",))
split = NamedSharding(mesh, PartitionSpec(None, "devices"))


def positions(mask: Any) -> Any:
    mask = jax.lax.with_sharding_constraint(mask, NamedSharding(mesh, PartitionSpec("devices")))
    return jnp.cumsum(mask, axis=1)


mask = jax.device_put(MASK, split)
replicheck_probe.record("mask", np.asarray(mask))
replicheck_probe.record("positions", np.asarray(jax.jit(positions)(mask)))
