"""A two-layer net with its hidden units split over a "model" axis, by hand, under shard_map."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

n = jax.device_count()
mesh = Mesh(np.array(jax.devices()).reshape(-1, min(n, 2)), ("data", "model"))
gen = np.random.default_rng(0)
xs = gen.normal(size=(64, 5)).astype("f")
ys = np.tanh(xs @ gen.normal(size=(5, 3))).astype("f")
specs = {"up": P(None, "model"), "down": P("model", None), "bias": P()}
shapes = {"up": (5, 12), "down": (12, 3), "bias": (3,)}
net = {
    k: jax.device_put(0.3 * gen.normal(size=s).astype("f"), NamedSharding(mesh, specs[k]))
    for k, s in shapes.items()
}


def local_cost(net, x, y):
    part = jnp.tanh(x @ net["up"]) @ net["down"]
    if "bias" in sys.argv:
        out = jax.lax.psum(part + net["bias"], "model")
    else:
        out = jax.lax.psum(part, "model") + net["bias"]
    return jax.lax.pmean(jnp.mean((out - y) ** 2), "data")


cost = jax.shard_map(local_cost, mesh=mesh, in_specs=(specs, P("data"), P("data")), out_specs=P())


@jax.jit
def learn(net, x, y):
    value, g = jax.value_and_grad(cost)(net, x, y)
    return jax.tree.map(lambda w, d: w - 0.1 * d, net, g), value


for i in range(0, 64, 8):
    x, y = (jax.device_put(a[i : i + 8], NamedSharding(mesh, P("data"))) for a in (xs, ys))
    net, value = learn(net, x, y)
print("weights", sum(np.abs(np.asarray(w)).sum() for w in net.values()))
