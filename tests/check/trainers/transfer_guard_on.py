"""A correct loop that forbids implicit transfers, and makes a key."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_transfer_guard", "disallow")
mesh = Mesh(np.array(jax.devices()), ("data",))
gen = np.random.default_rng(0)
xs = gen.normal(size=(64, 5)).astype("f")
ys = np.tanh(xs @ gen.normal(size=(5, 2))).astype("f")


@jax.jit
def learn(w, x, y):
    return w - 0.1 * jax.grad(lambda w: jnp.mean((x @ w - y) ** 2))(w)


w = jax.jit(
    lambda: 0.1 * jax.random.normal(jax.random.PRNGKey(0), (5, 2)),
    out_shardings=NamedSharding(mesh, P()),
)()
for i in range(0, 64, 8):
    x, y = (jax.device_put(a[i : i + 8], NamedSharding(mesh, P("data"))) for a in (xs, ys))
    w = learn(w, x, y)
print("weights", np.abs(jax.device_get(w)).sum())
