"""A correct loop for hosts with 8 accelerators: the mesh is (devices // 8, 8)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

mesh = Mesh(mesh_utils.create_device_mesh((jax.device_count() // 8, 8)), ("host", "chip"))
gen = np.random.default_rng(0)
xs = gen.normal(size=(96, 5)).astype("f")
ys = np.tanh(xs @ gen.normal(size=(5, 2))).astype("f")


@jax.jit
def learn(w, x, y):
    return w - 0.1 * jax.grad(lambda w: jnp.mean((x @ w - y) ** 2))(w)


w = np.full((5, 2), 0.1, "f")
for i in range(0, 96, 16):
    x, y = (
        jax.device_put(a[i : i + 16], NamedSharding(mesh, P(("host", "chip")))) for a in (xs, ys)
    )
    w = learn(w, x, y)
print("weights", np.abs(np.asarray(w)).sum())
