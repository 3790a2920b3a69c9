"""The rows are split over both axes, so no device holds a copy of another's."""

import jax
import jax.numpy as jnp
import numpy as np
from data import KERNELS, SIGNALS
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe

devices = np.array(replicheck_probe.devices())
mesh = Mesh(devices.reshape(2 - len(devices) % 2, -1), ("batch", "model"))
inputs = jax.device_put((SIGNALS, KERNELS), NamedSharding(mesh, PartitionSpec(("batch", "model"))))
replicheck_probe.record("result", jax.jit(jax.vmap(jnp.convolve))(*inputs))
