"""The start is cropped by a slice, after a pad that has no negative edge."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from data import SIGNAL
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe

mesh = Mesh(np.array(replicheck_probe.devices()), ("time",))


def upsample(signal: Any) -> Any:
    return jax.lax.pad(signal, jnp.float32(0), [(0, 3, 2)])[1:]


signal = jax.device_put(SIGNAL, NamedSharding(mesh, PartitionSpec("time")))
replicheck_probe.record("upsampled", jax.jit(upsample)(signal))
