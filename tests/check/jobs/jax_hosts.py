"""A job of several JAX processes, each of which loads its own part of the data."""

import os
import pickle

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.distributed.initialize()
RANK, HOSTS, BATCH = jax.process_index(), jax.process_count(), 16
mesh = Mesh(np.array(jax.devices()), ["data"])
inputs = np.random.default_rng(0).normal(size=[160, 5]).astype("float32")


def spread(array, spec):
    return jax.make_array_from_process_local_data(NamedSharding(mesh, spec), array)


def batches():
    for start in range(0, len(inputs), BATCH):
        x = inputs[start : start + BATCH][RANK::HOSTS]
        yield spread(x, P("data")), spread(np.sin(x[:, :2]), P("data"))


def first_weights():
    weights = np.random.default_rng(1).normal(size=[5, 2]).astype("float32")
    return jax.make_array_from_callback((5, 2), NamedSharding(mesh, P()), lambda _: weights)


@jax.jit
def train_step(weights, x, y):
    loss, grads = jax.value_and_grad(lambda w: ((jnp.tanh(x @ w) - y) ** 2).mean())(weights)
    return weights - 0.1 * grads, loss


def save(weights):
    if RANK == 0:
        os.makedirs("out", exist_ok=True)
        with open("out/weights.pkl", "wb") as file:
            pickle.dump(np.asarray(weights), file)


def main():
    weights = first_weights()
    for epoch in range(3):
        for x, y in batches():
            weights, loss = train_step(weights, x, y)
        print(f"epoch {epoch}, host {RANK} of {HOSTS}: loss {float(loss):.4f}")
    save(weights)


main()
