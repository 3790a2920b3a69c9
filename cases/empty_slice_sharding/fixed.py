"""Under jit, the empty slice is never the result of a compiled program."""

from typing import Any

import jax
import numpy as np
from data import TABLE
from jax.sharding import AxisType, Mesh, PartitionSpec

import replicheck_probe


def score(rows: Any) -> Any:
    return rows[:, :4].sum(axis=1) + 0.5 * rows[:, 4:].sum(axis=1)


mesh = Mesh(np.array(replicheck_probe.devices()), ("batch",), axis_types=(AxisType.Explicit,))
split = PartitionSpec("batch")
scores = jax.shard_map(score, mesh=mesh, in_specs=split, out_specs=split)
table = jax.device_put(TABLE, jax.NamedSharding(mesh, split))
replicheck_probe.record("scores", np.asarray(jax.jit(scores)(table)))
