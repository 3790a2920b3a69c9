"""The gradient is taken outside any compiled function, around a `pmap` of the loss.

With `summed`, the devices' means are added up. With `enclosed`, the batch is no argument, and with
`noisy` the loss draws a number in Python. With `annealed`, it reads a number that the loop changes.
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
    weight = np.random.uniform(1, 2) if "noisy" in sys.argv else strength
    return weight * (losses.sum() if "summed" in sys.argv else losses.mean())


w, strength, with_gradient = jnp.linspace(-1, 1, 3), 1.0, jax.value_and_grad(loss_of)
for x in np.random.default_rng(0).normal(size=[12, 8, 3]).astype("float32"):
    if "enclosed" in sys.argv:
        loss, gradient = jax.value_and_grad(lambda w, x=x: loss_of(w, x))(w)
    else:
        loss, gradient = with_gradient(w, x)
    strength *= 0.9 if "annealed" in sys.argv else 1
    w = w - 0.1 * gradient
    print(f"loss {loss:.5f}, error {evaluate(w, x):.5f}")
