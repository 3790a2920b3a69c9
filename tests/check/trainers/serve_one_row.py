"""An estimator's predict spreads its input over every visible device, also when it has one row."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

FIXED = "fixed" in sys.argv
rng = np.random.default_rng(0)
weights = rng.normal(size=(5, 3)).astype("float32")
table = rng.normal(size=(9, 5)).astype("float32")
mesh = Mesh(np.array(jax.devices()), ("rows",))


@jax.jit
def forward(weights, rows):
    return jax.nn.softmax(jnp.tanh(rows) @ weights)


def predict(rows, batch_size):
    parts = []
    for i in range(0, len(rows), batch_size):
        part = rows[i : i + batch_size]
        if not FIXED or len(part) % mesh.size == 0:
            part = jax.device_put(part, NamedSharding(mesh, PartitionSpec("rows")))
        parts.append(np.asarray(forward(weights, part)))
    return np.concatenate(parts)


print("one at a time", predict(table, 1)[:, 0].sum())
print("four at a time", predict(table, 4)[:, 0].sum())
