"""Max pooling with a window of 2 and a stride of 1, along an axis that is split."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from data import SIGNAL, WEIGHTS
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe

mesh = Mesh(np.array(replicheck_probe.devices()), ("time",))


def pool(signal: Any) -> Any:
    return jax.lax.reduce_window(signal, -np.inf, jax.lax.max, (2,), (1,), "VALID")


signal = jax.device_put(SIGNAL, NamedSharding(mesh, PartitionSpec("time")))
replicheck_probe.record("pooled", jax.jit(pool)(signal))
replicheck_probe.record("gradient", jax.jit(jax.grad(lambda x: jnp.dot(pool(x), WEIGHTS)))(signal))
