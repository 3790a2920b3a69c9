"""The split is moved to the other axis first, so that each device transforms whole rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from data import LENGTH, SIGNALS
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe

mesh = Mesh(np.array(replicheck_probe.devices()), ("time",))


def spectrum(signals: Any) -> Any:
    signals = jax.lax.with_sharding_constraint(signals, NamedSharding(mesh, PartitionSpec("time")))
    return jnp.fft.fft(signals, n=LENGTH)


signals = jax.device_put(SIGNALS, NamedSharding(mesh, PartitionSpec(None, "time")))
replicheck_probe.record("spectrum", jax.jit(spectrum)(signals))
