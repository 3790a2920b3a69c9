"""The weights go through NumPy, so `device_put` makes new arrays for the devices."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe

rank, coordinator, workers = replicheck_probe.cluster()
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(coordinator, len(workers), rank)
everywhere = NamedSharding(Mesh(np.array(jax.devices()), ("data",)), PartitionSpec())
weights = jax.device_put(np.asarray(jnp.arange(4.0)), everywhere)
replicheck_probe.record("weights", np.asarray(weights.addressable_shards[0].data))
replicheck_probe.record("norm", float(jax.jit(jnp.linalg.norm)(weights)))
