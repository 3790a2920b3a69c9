"""A shard_map that is manual over the data axis and leaves the model axis to the compiler."""

from importlib import import_module
from typing import Any, Callable

import jax
import numpy as np
from data import X
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe


def over_data(function: Callable[[Any], Any], mesh: Any) -> Any:
    rows = PartitionSpec("data")
    layout = {"mesh": mesh, "in_specs": rows, "out_specs": rows}
    if hasattr(jax, "shard_map"):
        return jax.shard_map(function, axis_names={"data"}, check_vma=False, **layout)
    # Older releases have shard_map under jax.experimental, and name the automatic axes instead.
    older = import_module("jax.experimental.shard_map")
    return older.shard_map(function, auto=frozenset({"model"}), check_rep=False, **layout)


def run(function: Callable[[Any], Any]) -> None:
    grid = np.array(replicheck_probe.devices()).reshape(min(replicheck_probe.device_count(), 2), -1)
    mesh = Mesh(grid, ("data", "model"))
    x = jax.device_put(X, NamedSharding(mesh, PartitionSpec("data", "model")))
    replicheck_probe.record("output", np.asarray(jax.jit(over_data(function, mesh))(x)))
