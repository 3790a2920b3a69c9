"""A training step, and the weights of an earlier run on four devices."""

from typing import Any

import jax
import numpy as np

SAVED_ON = 4


def step(weights: Any, x: Any) -> Any:
    gradient = jax.grad(lambda weights: ((x @ weights - 1) ** 2).mean())(weights)
    return weights - 0.1 * jax.lax.pmean(gradient, "devices")


def first_run() -> Any:
    """A process cannot lose devices, so `vmap` stands in for `pmap`. It gives the same shapes."""
    batch = np.random.RandomState(0).normal(size=[SAVED_ON, 2, 3]).astype(np.float32)
    weights = np.zeros([SAVED_ON, 3], np.float32)
    return np.asarray(jax.vmap(step, axis_name="devices")(weights, batch))
