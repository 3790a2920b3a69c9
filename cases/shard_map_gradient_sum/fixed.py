"""Only the loss is averaged inside shard_map, and the gradient is taken outside it."""

from typing import Any

import jax
from model import local_loss, over_batch, train


def averaged(weights: Any, inputs: Any, targets: Any) -> Any:
    return jax.lax.pmean(local_loss(weights, inputs, targets), "batch")


train(jax.jit(jax.value_and_grad(over_batch(averaged))))
