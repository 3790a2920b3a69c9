"""The new window is put together from its pieces, with no indexed update."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from data import NEWEST, WINDOW
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe


def push(window: Any, newest: Any) -> Any:
    return jnp.concatenate([window[1:], newest[None]])


mesh = Mesh(np.array(replicheck_probe.devices()), ("time",))
window = jax.device_put(WINDOW, NamedSharding(mesh, PartitionSpec("time")))
replicheck_probe.record("before", np.asarray(window))
replicheck_probe.record("after", np.asarray(jax.jit(push)(window, NEWEST)))
