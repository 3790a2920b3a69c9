"""With 4 taps, one for each device, the same gradient is wrong or does not compile."""

from typing import Any

import jax
import numpy as np
from data import SIGNAL, WEIGHTS
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe

mesh = Mesh(np.array(replicheck_probe.devices()), ("weights",))


def kernel_gradient(taps: int, spec: Any) -> Any:
    def loss(kernel: Any) -> Any:
        signal, filters = SIGNAL[None, :, None], kernel[:, None, None]
        upsampled = jax.lax.conv_transpose(signal, filters, (2,), "VALID").ravel()
        return upsampled @ WEIGHTS[: upsampled.size]

    def gradient(kernel: Any) -> Any:
        return jax.lax.with_sharding_constraint(jax.grad(loss)(kernel), NamedSharding(mesh, spec))

    whole = NamedSharding(mesh, PartitionSpec())
    return jax.jit(gradient, out_shardings=whole)(np.ones(taps, np.float32))


replicheck_probe.record("3 taps", kernel_gradient(3, PartitionSpec()))
replicheck_probe.record("4 taps", kernel_gradient(4, PartitionSpec("weights")))
