"""The transpose is written out: the same stencil with each roll reversed."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from data import FIELD
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe


def stencil(field: Any) -> Any:
    return jnp.roll(field, 1) + 3 * jnp.roll(field, -1)


def energy(field: Any) -> Any:
    transposed = jnp.roll(field, -1) + 3 * jnp.roll(field, 1)
    return (transposed**2).sum()


mesh = Mesh(np.array(replicheck_probe.devices()), ("ring",))
field = jax.device_put(FIELD, NamedSharding(mesh, PartitionSpec("ring")))
replicheck_probe.record("stencil", np.asarray(jax.jit(stencil)(field)))
replicheck_probe.record("energy", np.asarray(jax.jit(energy)(field)))
replicheck_probe.record("gradient", np.asarray(jax.jit(jax.grad(energy))(field)))
