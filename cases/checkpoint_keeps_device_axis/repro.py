"""The weights are saved as pmap holds them, with one copy for each device."""

import jax
import numpy as np
from model import first_run, step

import replicheck_probe

np.save("weights.npy", first_run())

weights = np.load("weights.npy")
devices = replicheck_probe.device_count()
batch = np.random.RandomState(1).normal(size=[8, 3]).astype(np.float32)
trained = jax.pmap(step, "devices")(weights, batch.reshape(devices, -1, 3))
replicheck_probe.record("update", np.asarray(trained)[0] - weights[0])
