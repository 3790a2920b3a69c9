"""Every device gets both arrays whole before they are joined."""

import jax
import jax.numpy as jnp
import numpy as np
from data import FIRST, SECOND
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe

devices = np.array(replicheck_probe.devices())
mesh = Mesh(devices.reshape(min(len(devices), 2), -1), ("batch", "model"))
parts = jax.device_put([FIRST, SECOND], NamedSharding(mesh, PartitionSpec("batch")))
replicheck_probe.record("parts", {"first": np.asarray(parts[0]), "second": np.asarray(parts[1])})
parts = jax.device_put(parts, NamedSharding(mesh, PartitionSpec()))
replicheck_probe.record("joined", np.asarray(jnp.concatenate(parts)))
