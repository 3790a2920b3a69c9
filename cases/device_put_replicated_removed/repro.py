"""The weights are copied to the devices by jax.device_put_replicated."""

import jax
from data import WEIGHTS
from model import train

import replicheck_probe

devices = replicheck_probe.devices()
train(jax.device_put_replicated(WEIGHTS, devices))
