"""Each device advances its own simulators, which the step carries as state."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

n = jax.device_count()
gen = np.random.default_rng(0)


@partial(jax.pmap, axis_name="d")
def play_and_learn(policy, places, ages):
    def effort(policy):
        return jnp.mean((places + 0.2 * jnp.tanh(places @ policy)) ** 2)

    value, g = jax.value_and_grad(effort)(policy)
    policy = policy - 0.5 * jax.lax.pmean(g, "d")
    moved = places + 0.2 * jnp.tanh(places @ policy)
    places = jnp.where(jnp.abs(moved) > 2, 0.0, moved)  # one that leaves the field starts again
    ages = jnp.where(jnp.abs(moved).max(1) > 2, 0, ages + 1)
    return policy, places, ages, jax.lax.pmean(value, "d")


policy = np.stack([0.3 * gen.normal(size=(3, 3)).astype("f")] * n)
places = gen.normal(size=(8, 3)).astype("f").reshape(n, -1, 3)
ages = np.zeros((n, 8 // n), np.int32)
for _ in range(8):
    policy, places, ages, value = play_and_learn(policy, places, ages)
print(
    "weights",
    np.abs(np.asarray(policy)[0]).sum(),
    "places",
    np.abs(np.asarray(places)).sum(),
    np.ravel(ages),
)
