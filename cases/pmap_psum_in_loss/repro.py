"""Inside pmap, the loss is summed over the devices and its gradient is taken for the batch's."""

from typing import Any

import jax
import numpy as np
from data import WEIGHTS, X, Y

import replicheck_probe


def loss_and_gradient(weights: Any, x: Any, y: Any) -> Any:
    def own_loss(weights: Any) -> Any:
        return ((x @ weights - y) ** 2).sum() / len(X)

    return jax.value_and_grad(lambda w: jax.lax.psum(own_loss(w), "batch"))(weights)


x, y = (np.stack(np.split(array, replicheck_probe.device_count())) for array in (X, Y))
losses, gradients = jax.pmap(loss_and_gradient, "batch", in_axes=(None, 0, 0))(WEIGHTS, x, y)
replicheck_probe.record("loss", np.asarray(losses)[0])
replicheck_probe.record("gradient/first_device", np.asarray(gradients)[0])
replicheck_probe.record("gradient/mean_of_devices", np.asarray(gradients).mean(axis=0))
