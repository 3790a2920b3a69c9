"""A scorer under jax.pmap, and 700 examples to evaluate it on."""

from typing import Any, List

import jax
import jax.numpy as jnp
import numpy as np

import replicheck_probe

EXAMPLES, EVAL_BATCH = 700, 7
IMAGES = np.random.RandomState(0).normal(size=(EXAMPLES, 6)).astype(np.float32)
WEIGHTS = np.random.RandomState(1).normal(size=6).astype(np.float32)

_score = jax.pmap(lambda images: jnp.tanh(images @ WEIGHTS) ** 2)


def scores(ids: Any) -> List[float]:
    """The scores of a batch whose size is a multiple of the device count."""
    shards = IMAGES[ids].reshape(replicheck_probe.device_count(), -1, IMAGES.shape[1])
    return list(np.asarray(_score(shards)).ravel())


def report(found: List[float]) -> None:
    replicheck_probe.record("examples", len(found))
    replicheck_probe.record("mean score", np.mean(found))
