"""The spectrum of the first steps of some signals, whose time axis is split."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from data import LENGTH, SIGNALS
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe

mesh = Mesh(np.array(replicheck_probe.devices()), ("time",))


def spectrum(signals: Any) -> Any:
    return jnp.fft.fft(signals, n=LENGTH)


signals = jax.device_put(SIGNALS, NamedSharding(mesh, PartitionSpec(None, "time")))
replicheck_probe.record("spectrum", jax.jit(spectrum)(signals))
