"""On-policy learning: each device steps its simulators, and trains on shuffled minibatches.

With `standardised`, each device divides the rewards by its own spread. With `for-each-device`,
the number of simulators grows with the devices.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np

n = jax.device_count()
OWN = 8 if "for-each-device" in sys.argv else 16 // n


def update(state):
    w, moments, key, position, age = state
    key, for_noise, for_order = jax.random.split(key, 3)
    position = (
        position + 0.1 * jnp.tanh(position @ w) + 0.1 * jax.random.normal(for_noise, [OWN, 3])
    )
    reward = -(position**2).sum(1) + 0.1 * age
    if "standardised" in sys.argv:
        reward = reward / reward.std()

    def learn(carry, rows):
        w, moments = carry
        g = jax.grad(lambda w: (((position[rows] @ w).sum(1) - reward[rows]) ** 2).mean())(w)
        moments = 0.9 * moments + jax.lax.pmean(g, ("copy", "device"))
        return (w - 0.01 * moments, moments), None

    order = jax.random.permutation(for_order, OWN).reshape(2, -1)
    (w, moments), _ = jax.lax.scan(learn, (w, moments), order)
    return w, moments, key, position, age + (position[:, 0] > 0)


random = np.random.default_rng(0)
w = jnp.tile(jnp.asarray(random.normal(size=[3, 3]), "float32"), [n, 1, 1, 1])
keys = jax.random.split(jax.random.PRNGKey(0), n)[:, None]
position = jnp.asarray(random.normal(size=[n, 1, OWN, 3]), "float32")
state = (w, 0 * w, keys, position, jnp.zeros([n, 1, OWN]))
step = jax.pmap(jax.vmap(update, axis_name="copy"), "device")
for _ in range(6):
    state = step(state)
