"""Wrong fix: an associative scan along the split axis gives the same wrong sums."""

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
    return jax.lax.associative_scan(jnp.add, mask, axis=1)


mask = jax.device_put(MASK, split)
replicheck_probe.record("mask", np.asarray(mask))
replicheck_probe.record("positions", np.asarray(jax.jit(positions)(mask)))
