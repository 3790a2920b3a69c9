"""A window whose rows are split over the devices moves up a row by two indexed updates."""

from typing import Any

import jax
import numpy as np
from data import NEWEST, WINDOW
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe


def push(window: Any, newest: Any) -> Any:
    moved = window.at[:-1].set(window[1:])
    return moved.at[-1].set(newest)


mesh = Mesh(np.array(replicheck_probe.devices()), ("time",))
window = jax.device_put(WINDOW, NamedSharding(mesh, PartitionSpec("time")))
replicheck_probe.record("before", np.asarray(window))
replicheck_probe.record("after", np.asarray(jax.jit(push)(window, NEWEST)))
