"""The weights are repeated along a new first axis, which jax.device_put splits."""

import jax
import numpy as np
from data import WEIGHTS
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from model import train

import replicheck_probe

devices = replicheck_probe.devices()
row_each = NamedSharding(Mesh(np.array(devices), ("batch",)), PartitionSpec("batch"))
train(jax.device_put(np.tile(WEIGHTS, (len(devices), 1)), row_each))
