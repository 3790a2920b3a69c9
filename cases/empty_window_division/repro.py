"""A moving sum over a padded history, which is still empty and whose axis is split."""

from typing import Any

import jax
import numpy as np
from data import SIGNAL
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe

mesh = Mesh(np.array(replicheck_probe.devices()), ("time",))
over_time = NamedSharding(mesh, PartitionSpec("time"))


def with_moving_sum(signal: Any) -> Any:
    over_channels = NamedSharding(mesh, PartitionSpec(None, "time"))
    history = jax.lax.with_sharding_constraint(signal[:0], over_channels)
    padding = [(1, 1), (0, 0)]
    sums = jax.lax.reduce_window(history, 0.0, jax.lax.add, (1, 2), (1, 1), padding)
    return jax.lax.with_sharding_constraint(sums, over_time), 2 * signal


whole = NamedSharding(mesh, PartitionSpec())
sums, doubled = jax.jit(with_moving_sum, out_shardings=whole)(jax.device_put(SIGNAL, over_time))
replicheck_probe.record("result", {"sums": sums, "doubled": doubled})
