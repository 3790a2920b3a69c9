"""The ring's axes are named in the mesh's order."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from data import ROWS
from jax.sharding import Mesh, PartitionSpec

import replicheck_probe

RING = ("data", "model")
count = replicheck_probe.device_count()


def previous_rows(rows: Any) -> Any:
    halo = jax.lax.ppermute(rows[-1:], RING, [(i, (i + 1) % count) for i in range(count)])
    return jnp.concatenate([halo, rows[:-1]])


grid = np.array(replicheck_probe.devices()).reshape(min(count, 2), -1)
mesh, split = Mesh(grid, ("data", "model")), PartitionSpec(RING)
shift = jax.shard_map(previous_rows, mesh=mesh, in_specs=split, out_specs=split)
replicheck_probe.record("previous", np.asarray(jax.jit(shift)(ROWS)))
