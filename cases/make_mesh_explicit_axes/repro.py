"""The mesh's axis has whichever type make_mesh gives by default."""

import jax
from model import train

import replicheck_probe

shape = (replicheck_probe.device_count(),)
train(jax.make_mesh(shape, ("batch",)))
