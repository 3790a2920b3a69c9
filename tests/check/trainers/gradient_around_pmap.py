"""The gradient is taken outside any compiled function, around a `pmap` of the loss.

With `summed`, the devices' means are added up. With `enclosed`, the batch is no argument, and with
`noisy` the loss draws a number in Python.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np

n = jax.device_count()
on_each = jax.pmap(lambda w, x: ((jnp.tanh(x @ w) - 1) ** 2).mean(), in_axes=(None, 0))
evaluate = jax.jit(lambda w, x: abs(x @ w).mean())


def loss_of(w, x):
    losses = on_each(w, x.reshape(n, -1, 3))
    weight = np.random.uniform(1, 2) if "noisy" in sys.argv else 1
    return weight * (losses.sum() if "summed" in sys.argv else losses.mean())


w = jnp.linspace(-1, 1, 3)
for x in np.random.default_rng(0).normal(size=[12, 8, 3]).astype("float32"):
    if "enclosed" in sys.argv:
        loss, gradient = jax.value_and_grad(lambda w, x=x: loss_of(w, x))(w)
    else:
        loss, gradient = jax.value_and_grad(loss_of)(w, x)
    w = w - 0.1 * gradient
    print(f"loss {loss:.5f}, error {evaluate(w, x):.5f}")
