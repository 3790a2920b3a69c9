"""The zeros are put between the steps first, so the convolution has no input dilation."""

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
        spread = jax.lax.pad(signal, 0.0, [(0, 0, 0), (taps - 1, taps - 1, 1), (0, 0, 0)])
        layout = ("NWC", "WIO", "NWC")
        upsampled = jax.lax.conv_general_dilated(
            spread, filters, (1,), "VALID", dimension_numbers=layout
        ).ravel()
        return upsampled @ WEIGHTS[: upsampled.size]

    def gradient(kernel: Any) -> Any:
        return jax.lax.with_sharding_constraint(jax.grad(loss)(kernel), NamedSharding(mesh, spec))

    whole = NamedSharding(mesh, PartitionSpec())
    return jax.jit(gradient, out_shardings=whole)(np.ones(taps, np.float32))


replicheck_probe.record("3 taps", kernel_gradient(3, PartitionSpec("weights")))
replicheck_probe.record("4 taps", kernel_gradient(4, PartitionSpec("weights")))
