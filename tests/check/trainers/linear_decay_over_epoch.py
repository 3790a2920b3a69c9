"""A correct pmap loop whose linear decay lasts one epoch, so fewer steps on more devices."""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

n = jax.device_count()
rows = 8 if "direct" in sys.argv else 4 * n
gen = np.random.default_rng(0)
xs = gen.normal(size=(160, 6)).astype("f")
ys = np.tanh(xs @ gen.normal(size=(6, 3))).astype("f")
length = len(xs) // rows
if "cosine" in sys.argv:
    rate = optax.cosine_decay_schedule(0.01, length)
else:
    rate = optax.linear_schedule(0.01, 0.0, length)
opt = optax.adam(rate)


@partial(jax.pmap, axis_name="d")
def advance(w, moments, x, y):
    cost, g = jax.value_and_grad(lambda w: jnp.mean((x @ w - y) ** 2))(w)
    change, moments = opt.update(jax.lax.pmean(g, "d"), moments)
    return w + change, moments, jax.lax.pmean(cost, "d")


w = jnp.asarray(0.1 * gen.normal(size=(6, 3)), "float32")
w, moments = jax.tree.map(lambda a: np.stack([a] * n), (w, opt.init(w)))
for i in range(length):
    x, y = (a[i * rows : (i + 1) * rows].reshape(n, rows // n, -1) for a in (xs, ys))
    w, moments, cost = advance(w, moments, x, y)
print("weights", np.abs(np.asarray(w)[0]).sum())
