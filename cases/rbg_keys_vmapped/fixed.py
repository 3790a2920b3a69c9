"""One vmap covers the whole batch, and jit splits its result over the devices."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

import replicheck_probe


def noise(seed: Any) -> Any:
    return jax.random.normal(jax.random.key(seed, impl="rbg"), (3,))


mesh, split = Mesh(np.array(replicheck_probe.devices()), ("batch",)), PartitionSpec("batch")
draw = jax.jit(jax.vmap(noise), out_shardings=jax.NamedSharding(mesh, split))
drawn = np.asarray(draw(np.arange(8, dtype=np.int32)))
replicheck_probe.record("first_two", drawn[:2])
replicheck_probe.record("others", drawn[2:])
