"""A correct loop in bfloat16 that logs the mean of a gradient whose entries cancel."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

mesh = Mesh(np.array(jax.devices()), ("data",))
gen = np.random.default_rng(0)
xs = gen.normal(size=(64, 16)).astype("f")
ys = gen.integers(0, 8, 64)


def cost(w, x, y):
    scores = (x.astype("bfloat16") @ w.astype("bfloat16")).astype("float32")
    return -jnp.mean(jnp.sum(jax.nn.log_softmax(scores) * jax.nn.one_hot(y, 8), 1))


@jax.jit
def learn(w, x, y):
    value, g = jax.value_and_grad(cost)(w, x, y)
    return w - 0.1 * g, {"cost": value, "g_mean": g.mean(), "g_rms": jnp.sqrt((g * g).mean())}


w = 0.1 * gen.normal(size=(16, 8)).astype("f")
for i in range(0, 64, 8):
    x, y = (jax.device_put(a[i : i + 8], NamedSharding(mesh, P("data"))) for a in (xs, ys))
    w, logs = learn(w, x, y)
print("weights", np.abs(np.asarray(w)).sum(), {k: float(v) for k, v in logs.items()})
