"""Every process holds the same batch, in NumPy's default type, and spreads it over the mesh."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe

rank, coordinator, workers = replicheck_probe.cluster()
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(coordinator, len(workers), rank)
by_rows = NamedSharding(Mesh(np.array(jax.devices()), ("data",)), PartitionSpec("data"))
batch = np.random.RandomState(0).normal(size=[8, 3])
spread = jax.device_put(batch, by_rows)
replicheck_probe.record("mean_square", float(jax.jit(lambda x: (x**2).mean())(spread)))
