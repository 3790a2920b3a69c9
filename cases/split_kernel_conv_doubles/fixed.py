"""The kernel is whole on every device, so that no partial sums have to be added up."""

from typing import Any

import jax
import numpy as np
from data import KERNEL, SIGNAL
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe

devices = np.array(replicheck_probe.devices())
mesh = Mesh(devices.reshape(-1, min(2, len(devices))), ("batch", "time"))
by_time = NamedSharding(mesh, PartitionSpec(None, None, "time"))


def convolve(signal: Any, kernel: Any) -> Any:
    return jax.lax.conv(signal, kernel, (1,), "VALID")


signal = jax.device_put(SIGNAL[None, None], by_time)
kernel = jax.device_put(KERNEL[None, None], NamedSharding(mesh, PartitionSpec()))
replicheck_probe.record("filtered", np.ravel(jax.jit(convolve)(signal, kernel)))
