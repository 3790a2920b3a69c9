"""The mesh's axis is declared Auto, the type that a sharding constraint needs."""

import jax
from model import train

import replicheck_probe

shape = (replicheck_probe.device_count(),)
train(jax.make_mesh(shape, ("batch",), axis_types=(jax.sharding.AxisType.Auto,)))
