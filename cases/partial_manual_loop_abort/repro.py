"""lax.map goes through each device's rows, while the compiler is left to split their columns."""

from typing import Any

import jax
import jax.numpy as jnp
from model import run


def activate(rows: Any) -> Any:
    return jax.lax.map(jnp.tanh, rows)


run(activate)
