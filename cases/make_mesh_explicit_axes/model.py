"""A linear model whose training step asks for the batch to be split over a mesh."""

from typing import Any

import jax
import numpy as np
from data import INPUTS, LEARNING_RATE, STEPS, TARGETS, WEIGHTS
from jax.sharding import NamedSharding, PartitionSpec

import replicheck_probe


def train(mesh: Any) -> None:
    split = NamedSharding(mesh, PartitionSpec("batch"))

    def mean_loss(weights: Any, inputs: Any, targets: Any) -> Any:
        inputs = jax.lax.with_sharding_constraint(inputs, split)
        return ((inputs @ weights - targets) ** 2).mean()

    loss_and_gradient = jax.jit(jax.value_and_grad(mean_loss))
    weights = WEIGHTS
    for step in range(STEPS):
        loss, gradient = map(np.asarray, loss_and_gradient(weights, INPUTS, TARGETS))
        replicheck_probe.record(f"step{step}", {"loss": loss, "gradient": gradient})
        weights = weights - LEARNING_RATE * gradient
