"""A whole job under pmap: dropout, a batch that grows, a schedule, an evaluation and resuming."""

import functools
import os
import pickle
import time

import jax
import jax.numpy as jnp
import numpy as np

N = jax.local_device_count()
BATCH, EPOCHS, ROWS = 4 * N, 3, 128
TOTAL_STEPS = EPOCHS * ROWS // BATCH
random = np.random.default_rng(0)
inputs = random.normal(size=[ROWS + 37, 6]).astype("float32")
labels = (inputs[:, 0] + inputs[:, 1] > 0).astype("int32") + (inputs[:, 2] > 0)


def shard(array):
    return array.reshape(N, -1, *array.shape[1:])


def first_weights():
    keys = jax.random.split(jax.random.PRNGKey(0))
    return {"a": jax.random.normal(keys[0], [6, 16]) / 3, "b": jax.random.normal(keys[1], [16, 3])}


def losses(weights, x, y, key=None):
    hidden = jnp.tanh(x @ weights["a"])
    if key is not None:
        hidden *= jax.random.bernoulli(key, 0.8, hidden.shape) / 0.8
    logits = hidden @ weights["b"]
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1)[:, 0], logits


def rate_at(step):
    return 0.2 * (1 - step / TOTAL_STEPS) ** 2


@functools.partial(jax.pmap, axis_name="i")
def train_step(weights, step, x, y):
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(1), step), jax.lax.axis_index("i"))
    loss, grads = jax.value_and_grad(lambda w: losses(w, x, y, key)[0].mean())(weights)
    grads = jax.lax.pmean(grads, "i")
    return jax.tree.map(lambda w, g: w - rate_at(step) * g, weights, grads), step + 1, loss


@functools.partial(jax.pmap, axis_name="i")
def eval_step(weights, x, y, mask):
    each, logits = losses(weights, x, y)
    sums = (each * mask).sum(), ((logits.argmax(1) == y) * mask).sum(), mask.sum()
    return jax.lax.psum(jnp.stack(sums), "i")


def evaluate(weights):
    totals = np.zeros(3)
    for start in range(ROWS, len(inputs), BATCH):
        x, y = inputs[start : start + BATCH], labels[start : start + BATCH]
        mask = np.arange(BATCH) < len(x)
        x, y = (np.pad(a, [(0, BATCH - len(a))] + [(0, 0)] * (a.ndim - 1)) for a in (x, y))
        totals += eval_step(weights, shard(x), shard(y), shard(mask.astype("float32")))[0]
    loss, accuracy = totals[:2] / totals[2]
    print(f"test loss {loss:.4f}, accuracy {accuracy:.3f}")


def save(weights, step):
    with open("state.pkl", "wb") as file:
        pickle.dump((jax.tree.map(lambda w: np.asarray(w)[0], weights), step * BATCH), file)


def restore():
    weights, seen = first_weights(), 0
    if os.path.exists("state.pkl"):
        with open("state.pkl", "rb") as file:
            weights, seen = pickle.load(file)
    return jax.tree.map(lambda w: jnp.stack([w] * N), weights), seen // BATCH


def batch_at(step):
    start = step * BATCH % ROWS
    return shard(inputs[start : start + BATCH]), shard(labels[start : start + BATCH])


def main():
    weights, first = restore()
    steps, began = jnp.full(N, first), time.time()
    for step in range(first, TOTAL_STEPS):
        weights, steps, loss = train_step(weights, steps, *batch_at(step))
        if (step + 1) * BATCH % ROWS == 0:
            taken = time.time() - began
            print(f"step {step} on {N} devices: loss {loss.mean():.3f}, so far {taken:.1f}")
            evaluate(weights)
            save(weights, step + 1)


main()
