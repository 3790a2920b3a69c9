"""Inside shard_map, each example's flag chooses what is done to the replicated weights."""

from typing import Any

import jax
import numpy as np
from data import FLAGS, WEIGHTS, X
from jax.sharding import Mesh, PartitionSpec

import replicheck_probe


def predict(weights: Any, flags: Any, x: Any) -> Any:
    def one_example(example: Any) -> Any:
        flag, row = example
        return row @ jax.lax.cond(flag, lambda w: 2 * w, lambda w: 3 * w, weights)

    return jax.lax.map(one_example, (flags, x))


mesh = Mesh(np.array(replicheck_probe.devices()), ("batch",))
split, whole = PartitionSpec("batch"), PartitionSpec()
model = jax.shard_map(predict, mesh=mesh, in_specs=(whole, split, split), out_specs=split)
gradient = jax.grad(lambda weights: model(weights, FLAGS, X).sum())
replicheck_probe.record("output", np.asarray(jax.jit(model)(WEIGHTS, FLAGS, X)))
replicheck_probe.record("gradient", np.asarray(jax.jit(gradient)(WEIGHTS)))
