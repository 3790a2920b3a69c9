"""A job of several JAX processes that resumes with Orbax. The first argument chooses its fault.

With `fixed` as that argument, it has none.
"""

import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

FAULT = sys.argv[1]
jax.distributed.initialize()
RANK, HOSTS, BATCH, STEPS = jax.process_index(), jax.process_count(), 16, 12
mesh = Mesh(np.array(jax.devices()), ["data"])
by_rows, everywhere = (
    NamedSharding(mesh, PartitionSpec("data")),
    NamedSharding(mesh, PartitionSpec()),
)
inputs = np.random.default_rng(0).normal(size=[STEPS * BATCH, 5]).astype("float32")


@jax.jit
def train_step(weights, x, y):
    loss, grads = jax.value_and_grad(lambda w: ((jnp.tanh(x @ w) - y) ** 2).mean())(weights)
    return weights - 0.1 * grads, loss


first = np.random.default_rng(1).normal(size=[5, 2])
first = {"float64": first, "saves-first-weights": jnp.asarray(first)}.get(FAULT, np.float32(first))
weights = jax.device_put(first, everywhere)
share = BATCH // HOSTS
saved_start, own_start = (RANK * share, 0) if FAULT == "own-position" else (0, RANK * share)
state = {"weights": weights, "position": saved_start}
manager = ocp.CheckpointManager(
    os.path.abspath("saved"), options=ocp.CheckpointManagerOptions(enable_async_checkpointing=False)
)
if manager.latest_step() is not None:
    state = manager.restore(manager.latest_step(), args=ocp.args.StandardRestore(state))
elif FAULT == "saves-first-weights":
    manager.save(0, args=ocp.args.StandardSave(state))
for step in range(manager.latest_step() or 0, STEPS):
    x = inputs[own_start + state["position"] :][:share]
    batch = [jax.make_array_from_process_local_data(by_rows, a) for a in (x, np.sin(x[:, :2]))]
    weights, loss = train_step(state["weights"], *batch)
    state = {"weights": weights, "position": state["position"] + BATCH}
    print(f"step {step}: loss {float(loss):.4f}")
    if step % 4 == 3:
        local = {"weights": weights.addressable_data(0)} if FAULT == "host-local" else {}
        manager.save(step + 1, args=ocp.args.StandardSave(state | local))
