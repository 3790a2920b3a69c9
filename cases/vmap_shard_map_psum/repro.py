"""A sum over the devices, written for one model, is mapped over an ensemble by vmap."""

from typing import Any

import jax
import numpy as np
from data import ERRORS
from jax.sharding import Mesh, PartitionSpec

import replicheck_probe


def squared_error(errors: Any) -> Any:
    return jax.lax.psum((errors**2).sum(), "batch")


mesh = Mesh(np.array(replicheck_probe.devices()), ("batch",))
split, whole = PartitionSpec("batch"), PartitionSpec()
total = jax.shard_map(squared_error, mesh=mesh, in_specs=split, out_specs=whole)
replicheck_probe.record("one_model", np.asarray(jax.jit(total)(ERRORS[0])))
replicheck_probe.record("ensemble", np.asarray(jax.jit(jax.vmap(total))(ERRORS)))
