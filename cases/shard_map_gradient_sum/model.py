"""A linear model, its training loop, and shard_map over the batch."""

from importlib import import_module
from typing import Any

import jax
import numpy as np
from data import INPUTS, LEARNING_RATE, STEPS, TARGETS, WEIGHTS
from jax.sharding import Mesh, PartitionSpec

import replicheck_probe

# Older releases have shard_map under jax.experimental alone.
home = jax if hasattr(jax, "shard_map") else import_module("jax.experimental.shard_map")


def over_batch(function: Any) -> Any:
    """Gives each device all the weights and its share of the inputs and targets."""
    mesh = Mesh(np.array(replicheck_probe.devices()), ("batch",))
    whole, split = PartitionSpec(), PartitionSpec("batch")
    return home.shard_map(function, mesh=mesh, in_specs=(whole, split, split), out_specs=whole)


def local_loss(weights: Any, inputs: Any, targets: Any) -> Any:
    return ((inputs @ weights - targets) ** 2).mean()


def train(loss_and_gradient: Any) -> None:
    weights = WEIGHTS
    for step in range(STEPS):
        loss, gradient = map(np.asarray, loss_and_gradient(weights, INPUTS, TARGETS))
        replicheck_probe.record(f"step{step}", {"loss": loss, "gradient": gradient})
        weights = weights - LEARNING_RATE * gradient
