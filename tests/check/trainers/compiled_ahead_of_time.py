"""A step from .lower().compile() that lacks its pmean, unless it is `fixed`."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

mesh = Mesh(np.array(jax.devices()), ("data",))
gen = np.random.default_rng(0)
xs = gen.normal(size=(64, 5)).astype("f")
ys = np.tanh(xs @ gen.normal(size=(5, 2))).astype("f")


def rows(i):
    return [jax.device_put(a[i : i + 8], NamedSharding(mesh, P("data"))) for a in (xs, ys)]


def cost(w, x, y):
    return jnp.mean((x @ w - y) ** 2)


def learn(w, x, y):
    g = jax.grad(cost)(w, x, y)
    return w - 0.1 * (jax.lax.pmean(g, "data") if "fixed" in sys.argv else g)


w = jax.device_put(np.full((5, 2), 0.1, "f"), NamedSharding(mesh, P()))
mapped = jax.shard_map(
    learn, mesh=mesh, in_specs=(P(), P("data"), P("data")), out_specs=P(), check_vma=False
)
ready = jax.jit(mapped).lower(w, *rows(0)).compile()
score = jax.jit(cost)
print("before", score(w, *rows(56)))
for i in range(0, 56, 8):
    w = ready(w, *rows(i))
print("weights", np.abs(np.asarray(w)).sum())
