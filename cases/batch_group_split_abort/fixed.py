"""Each group gets a convolution of its own."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from data import KERNELS, SIGNALS
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe

mesh = Mesh(np.array(replicheck_probe.devices()), ("batch",))
by_rows = NamedSharding(mesh, PartitionSpec("batch"))


def convolve(signals: Any, kernels: Any) -> Any:
    groups = zip(jnp.split(signals, 2), jnp.split(kernels, 2))
    return jnp.concatenate([jax.lax.conv(x, w, (1,), "SAME") for x, w in groups], 1)


inputs = jax.device_put((SIGNALS, KERNELS), by_rows)
replicheck_probe.record("result", jax.jit(convolve)(*inputs))
