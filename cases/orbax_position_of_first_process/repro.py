"""Each process reads its own part of the examples, and saves its position in the checkpoint."""

import os
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp  # type: ignore[import-not-found]
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe

ROWS, BATCH = 32, 8

rank, coordinator, workers = replicheck_probe.cluster()
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(coordinator, len(workers), rank)
by_rows = NamedSharding(Mesh(np.array(jax.devices()), ("data",)), PartitionSpec("data"))
count_examples = jax.jit(lambda batch: jax.nn.one_hot(batch, ROWS).sum(0))
start, share = rank * ROWS // len(workers), BATCH // len(workers)


def read_two_batches(state: Any) -> None:
    for _ in range(2):
        own = np.arange(share, dtype=np.int32) + int(state["position"])
        batch = jax.make_array_from_process_local_data(by_rows, own)
        state["times_seen"] = state["times_seen"] + np.asarray(count_examples(batch))
        state["position"] += share


def first_state() -> Any:
    return {"position": start, "times_seen": np.zeros(ROWS)}


state = first_state()
read_two_batches(state)
folder = os.path.abspath("checkpoint")
with ocp.StandardCheckpointer() as checkpointer:
    checkpointer.save(folder, state)
    checkpointer.wait_until_finished()
    state = checkpointer.restore(folder, first_state())
read_two_batches(state)
replicheck_probe.record("times_seen", state["times_seen"])
