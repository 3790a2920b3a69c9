"""Each example has an rbg key of its own, and each device draws the noise of its examples."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

import replicheck_probe


def noise(seed: Any) -> Any:
    return jax.random.normal(jax.random.key(seed, impl="rbg"), (3,))


mesh, split = Mesh(np.array(replicheck_probe.devices()), ("batch",)), PartitionSpec("batch")
draw = jax.shard_map(jax.vmap(noise), mesh=mesh, in_specs=split, out_specs=split, check_vma=False)
drawn = np.asarray(jax.jit(draw)(np.arange(8, dtype=np.int32)))
replicheck_probe.record("first_two", drawn[:2])
replicheck_probe.record("others", drawn[2:])
