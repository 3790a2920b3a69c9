"""Each device differentiates its own loss and the results are averaged, as under pmap."""

from typing import Any

import jax
from model import local_loss, over_batch, train


def averaged(weights: Any, inputs: Any, targets: Any) -> Any:
    return jax.lax.pmean(jax.value_and_grad(local_loss)(weights, inputs, targets), "batch")


train(jax.jit(over_batch(averaged)))
