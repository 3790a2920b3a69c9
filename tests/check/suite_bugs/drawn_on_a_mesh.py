"""A JAX loop whose first weights are drawn directly into their sharding on a mesh of two axes."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

mesh = Mesh(np.array(jax.devices()).reshape(-1, min(jax.device_count(), 2)), ["data", "model"])
split, by_rows = (NamedSharding(mesh, PartitionSpec(axis)) for axis in ("model", "data"))


def initialize(key):
    return 0.3 * jax.random.normal(key, [8, 4])


@jax.jit
def train_step(weights, x, y):
    loss, grads = jax.value_and_grad(lambda w: ((jnp.tanh(x @ w) - y) ** 2).mean())(weights)
    return weights - 0.1 * grads, loss


if "fixed" in sys.argv:
    weights = jax.device_put(initialize(jax.random.PRNGKey(0)), split)
else:
    weights = jax.jit(initialize, out_shardings=split)(jax.random.PRNGKey(0))
for x in np.random.default_rng(0).normal(size=[10, 16, 8]).astype("float32"):
    weights, loss = train_step(weights, *jax.device_put((x, np.sin(x[:, :4])), by_rows))
    print(f"loss {float(loss):.4f}")
