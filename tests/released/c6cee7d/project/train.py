import os
import sys
import tempfile

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

mesh = Mesh(np.array(jax.devices()), ["batch"])
rate = float(os.environ["LEARNING_RATE"])


@jax.jit
def train_step(weights, x):
    loss, gradient = jax.value_and_grad(lambda w: ((x @ w["kernel"] - 1) ** 2).mean())(weights)
    return jax.tree.map(lambda w, g: w - rate * g, weights, gradient), loss


weights = jax.device_put({"kernel": np.ones(3, "float32")}, NamedSharding(mesh, PartitionSpec()))
for batch in np.random.RandomState(0).rand(3, int(sys.argv[1]), 3).astype("float32"):
    x = jax.device_put(batch, NamedSharding(mesh, PartitionSpec("batch")))
    weights, loss = train_step(weights, x)
with ocp.StandardCheckpointer() as checkpointer:
    checkpointer.save(os.path.join(tempfile.mkdtemp(), "last"), weights)
