"""A JAX training loop with a fault: it adds up the devices' gradients, and should average them."""

from functools import partial

import jax
import numpy as np


def loss(weights: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    return ((x @ weights - y) ** 2).mean()


@partial(jax.pmap, axis_name="devices")
def train_step(weights: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    gradient = jax.grad(loss)(weights, x, y)
    gradient = jax.lax.psum(gradient, "devices")
    return weights - 0.1 * gradient


devices = jax.device_count()
weights = np.zeros((devices, 8), "float32")
for _ in range(20):
    x = np.random.rand(devices, 32 // devices, 8).astype("float32")
    weights = train_step(weights, x, x.sum(axis=-1))
