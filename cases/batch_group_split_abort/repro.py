"""A convolution with two groups of rows, and one row on each of four devices."""

from typing import Any

import jax
import numpy as np
from data import KERNELS, SIGNALS
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe

mesh = Mesh(np.array(replicheck_probe.devices()), ("batch",))
by_rows = NamedSharding(mesh, PartitionSpec("batch"))


def convolve(signals: Any, kernels: Any) -> Any:
    return jax.lax.conv_general_dilated(signals, kernels, (1,), "SAME", batch_group_count=2)


inputs = jax.device_put((SIGNALS, KERNELS), by_rows)
replicheck_probe.record("result", jax.jit(convolve)(*inputs))
