"""Each device takes the best of its scores, and pmax takes the best over the devices."""

from typing import Any

import jax
import numpy as np
from data import SCORES

import replicheck_probe


def best(scores: Any) -> Any:
    return jax.lax.pmax(scores.max(axis=0), "batch")


for name, scores in SCORES.items():
    shares = np.stack(np.split(scores, replicheck_probe.device_count()))
    replicheck_probe.record(f"{name}/best", np.asarray(jax.pmap(best, "batch")(shares))[0])
