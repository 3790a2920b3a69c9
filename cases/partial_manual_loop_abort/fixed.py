"""vmap takes the place of lax.map, so that there is no loop."""

from typing import Any

import jax
import jax.numpy as jnp
from model import run


def activate(rows: Any) -> Any:
    return jax.vmap(jnp.tanh)(rows)


run(activate)
