"""The indices are clipped before they reach the lookup."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from data import INDICES, TABLE
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe


def look_up(table: Any, indices: Any) -> Any:
    indices = jnp.clip(indices, 0, len(table) - 1)
    return jnp.take(table, indices, axis=0, mode="clip")


rows = NamedSharding(Mesh(np.array(replicheck_probe.devices()), ("rows",)), PartitionSpec("rows"))
table = jax.device_put(TABLE, rows)
for name, indices in INDICES.items():
    replicheck_probe.record(name, jax.jit(look_up)(table, indices))
