"""The output that reuses the donated buffer is given that buffer's sharding."""

from typing import Any, Tuple

import jax
import numpy as np
from data import ERRORS, TOTALS
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import replicheck_probe


def accumulate(totals: Any, errors: Any) -> Tuple[Any, Any]:
    return totals + errors, errors.sum()


mesh = Mesh(np.array(replicheck_probe.devices()), ("batch",))
split, whole = NamedSharding(mesh, PartitionSpec("batch")), NamedSharding(mesh, PartitionSpec())
step = jax.jit(accumulate, donate_argnums=0, out_shardings=(whole, whole))
totals, loss = step(jax.device_put(TOTALS, whole), jax.device_put(ERRORS, split))
replicheck_probe.record("totals", np.asarray(totals))
replicheck_probe.record("loss", np.asarray(loss))
