"""Gradients are summed, not averaged. Clipping hides that until step 6."""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

n = jax.device_count()
gen = np.random.default_rng(0)
xs = gen.normal(size=(256, 5)).astype("f")
ys = gen.normal(size=(256, 2)).astype("f")
opt = optax.chain(optax.clip_by_global_norm(0.5), optax.sgd(0.15, momentum=0.5))
combine = jax.lax.pmean if "fixed" in sys.argv else jax.lax.psum


@partial(jax.pmap, axis_name="d")
def learn(w, trace, x, y):
    g = jax.grad(lambda w: jnp.mean((x @ w - y) ** 2))(w)
    g = combine(g, "d")
    change, trace = opt.update(g, trace)
    return w + change, trace


w = jnp.full((5, 2), 0.1)
w, trace = jax.tree.map(lambda a: np.stack([a] * n), (w, opt.init(w)))
for i in range(0, 256, 32):
    w, trace = learn(w, trace, *(a[i : i + 32].reshape(n, 32 // n, -1) for a in (xs, ys)))
print("weights", np.abs(np.asarray(w)[0]).sum())
