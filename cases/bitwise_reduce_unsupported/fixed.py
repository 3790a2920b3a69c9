"""Each bit is reduced by itself with a maximum, which an all-reduce can do."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from data import FLAGS
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe

mesh = Mesh(np.array(replicheck_probe.devices()), ("batch",))


def raised_anywhere(flags: Any) -> Any:
    bits = 1 << jnp.arange(31)
    return (flags[..., None] & bits).max(axis=0).sum(axis=-1)


flags = jax.device_put(FLAGS, NamedSharding(mesh, PartitionSpec("batch")))
replicheck_probe.record("flags", jax.jit(raised_anywhere)(flags))
