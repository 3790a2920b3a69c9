"""A linear model trained under pmap, from weights that have a copy on each device."""

from typing import Any

import jax
import numpy as np
from data import INPUTS, LEARNING_RATE, STEPS, TARGETS

import replicheck_probe


def local_loss(weights: Any, inputs: Any, targets: Any) -> Any:
    return ((inputs @ weights - targets) ** 2).mean()


def train_step(weights: Any, inputs: Any, targets: Any) -> Any:
    local = jax.value_and_grad(local_loss)(weights, inputs, targets)
    loss, gradient = jax.lax.pmean(local, "batch")
    return weights - LEARNING_RATE * gradient, {"loss": loss, "gradient": gradient}


def train(copies: Any) -> None:
    parallel_step = jax.pmap(train_step, "batch")
    inputs, targets = (np.stack(np.split(array, len(copies))) for array in (INPUTS, TARGETS))
    for step in range(STEPS):
        copies, results = parallel_step(copies, inputs, targets)
        first = {name: np.asarray(value)[0] for name, value in results.items()}
        replicheck_probe.record(f"step{step}", first)
