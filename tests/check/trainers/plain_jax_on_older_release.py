"""A pmap loop with no named scopes. With `forget`, its gradients are not averaged."""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

n = jax.device_count()
gen = np.random.default_rng(0)
xs = gen.normal(size=(64, 5)).astype("f")
ys = np.tanh(xs @ gen.normal(size=(5, 2))).astype("f")


@partial(jax.pmap, axis_name="d")
def learn(w, x, y):
    g = jax.grad(lambda w: jnp.mean((x @ w - y) ** 2))(w)
    return w - 0.1 * (g if "forget" in sys.argv else jax.lax.pmean(g, "d"))


prepare = jax.pmap(lambda x, y: (x / 2, y / 2))
w = np.full((n, 5, 2), 0.1, "f")
for i in range(0, 64, 8):
    w = learn(w, *prepare(*(a[i : i + 8].reshape(n, 8 // n, -1) for a in (xs, ys))))
print("weights", np.abs(np.asarray(w)[0]).sum())
