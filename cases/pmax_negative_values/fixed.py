"""The maximum is taken as the negated pmin of the negated scores."""

from typing import Any

import jax
import numpy as np
from data import SCORES

import replicheck_probe


def best(scores: Any) -> Any:
    return -jax.lax.pmin(-scores.max(axis=0), "batch")


for name, scores in SCORES.items():
    shares = np.stack(np.split(scores, replicheck_probe.device_count()))
    replicheck_probe.record(f"{name}/best", np.asarray(jax.pmap(best, "batch")(shares))[0])
