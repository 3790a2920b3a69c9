"""Two zeros go between the steps of a sharded signal, and the same call crops its start."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from data import SIGNAL
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe

mesh = Mesh(np.array(replicheck_probe.devices()), ("time",))


def upsample(signal: Any) -> Any:
    return jax.lax.pad(signal, jnp.float32(0), [(-1, 3, 2)])


signal = jax.device_put(SIGNAL, NamedSharding(mesh, PartitionSpec("time")))
replicheck_probe.record("upsampled", jax.jit(upsample)(signal))
