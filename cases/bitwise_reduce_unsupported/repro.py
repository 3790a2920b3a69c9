"""The bit flags of a batch are combined with a bitwise or, across the devices."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from data import FLAGS
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe

mesh = Mesh(np.array(replicheck_probe.devices()), ("batch",))


def raised_anywhere(flags: Any) -> Any:
    return jax.lax.reduce(flags, jnp.int32(0), jax.lax.bitwise_or, (0,))


flags = jax.device_put(FLAGS, NamedSharding(mesh, PartitionSpec("batch")))
replicheck_probe.record("flags", jax.jit(raised_anywhere)(flags))
