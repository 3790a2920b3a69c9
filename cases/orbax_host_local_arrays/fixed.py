"""The weights are copied to NumPy first. Orbax then saves those of process 0."""

import os
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp  # type: ignore[import-not-found]

import replicheck_probe


def step(weights: Any, x: Any) -> Any:
    gradient = jax.grad(lambda weights: ((x @ weights - 1) ** 2).mean())(weights)
    return weights - 0.1 * jax.lax.pmean(gradient, "devices")


rank, coordinator, workers = replicheck_probe.cluster()
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(coordinator, len(workers), rank)
local = jax.local_device_count()
batch = np.random.RandomState(0).normal(size=[8, 3]).astype(np.float32)
shards = batch.reshape(len(workers), local, -1, 3)[rank]
weights = jax.pmap(step, "devices")(np.zeros([local, 3], np.float32), shards)

folder = os.path.abspath("checkpoint")
with ocp.StandardCheckpointer() as checkpointer:
    checkpointer.save(folder, {"weights": jax.device_get(weights[0])})
    checkpointer.wait_until_finished()
    restored = checkpointer.restore(folder, {"weights": np.zeros(3, np.float32)})
replicheck_probe.record("restored", restored["weights"])
