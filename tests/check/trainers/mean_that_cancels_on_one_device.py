"""A correct loop in bfloat16 that logs the mean of a gradient whose columns are opposites."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

mesh = Mesh(np.array(jax.devices()), ("data",))
gen = np.random.default_rng(0)


def cost(w, x):
    hidden = (x.astype("bfloat16") @ w.astype("bfloat16")).astype("float32")
    return jnp.mean(jnp.tanh(hidden[:, 0] - hidden[:, 1] - 1) ** 2)


@jax.jit
def learn(w, x):
    value, g = jax.value_and_grad(cost)(w, x)
    return w - 0.1 * g, {"cost": value, "g_mean": g.mean()}


w = 0.1 * gen.normal(size=(16, 2)).astype("f")
for x in gen.normal(size=(8, 8, 16)).astype("f"):
    w, logs = learn(w, jax.device_put(x, NamedSharding(mesh, P("data"))))
