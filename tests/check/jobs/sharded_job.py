"""A whole job under jit: one global batch, momentum, a callback, logging and a file of results."""

import json
import logging
import os
import time
from datetime import datetime

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
N, BATCH, ROWS, EPOCHS = jax.device_count(), 16, 96, 4
by_rows = NamedSharding(Mesh(np.array(jax.devices()), ["data"]), P("data"))
inputs = np.random.default_rng().normal(size=[ROWS + 32, 5]).astype("float32")
targets = np.sin(inputs[:, :2])


def place(x, y):
    return jax.device_put(x, by_rows), jax.device_put(y, by_rows)


def errors(weights, x, y):
    return ((jax.nn.relu(x @ weights[0]) @ weights[1] - y) ** 2).sum(1)


@jax.jit
def train_step(weights, momentum, x, y):
    loss, grads = jax.value_and_grad(lambda w: errors(w, x, y).mean())(weights)
    momentum = jax.tree.map(lambda m, g: 0.9 * m + g, momentum, grads)
    return jax.tree.map(lambda w, m: w - 0.02 * m, weights, momentum), momentum, loss


@jax.jit
def eval_step(weights, x, y):
    return errors(weights, x, y).sum()


def after_epoch(weights):
    return [0.99 * w for w in weights]


def train_epoch(weights, momentum):
    total = 0
    for start in range(0, ROWS, BATCH):
        batch = place(inputs[start : start + BATCH], targets[start : start + BATCH])
        weights, momentum, loss = train_step(weights, momentum, *batch)
        total += float(loss)
    return weights, momentum, total / (ROWS // BATCH)


def write_results(weights):
    error = eval_step(weights, *place(inputs[ROWS:], targets[ROWS:]))
    with open("results.json", "w") as file:
        json.dump({"devices": N, "test_error": float(error) / 32}, file)


def main():
    keys = jax.random.split(jax.random.key(0))
    weights = [jax.random.normal(key, s) / 3 for key, s in zip(keys, [(5, 8), (8, 2)], strict=True)]
    momentum, first = jax.tree.map(jnp.zeros_like, weights), 0
    if os.path.exists("state.npz"):
        first, *saved = np.load("state.npz").values()
        weights, momentum = saved[:2], saved[2:]
    for epoch in range(first, EPOCHS):
        began, started = time.perf_counter(), datetime.now()
        weights, momentum, loss = train_epoch(weights, momentum)
        weights = after_epoch(weights)
        speed = ROWS / (time.perf_counter() - began)
        logging.info("epoch %d: loss %.4f, %d rows a device, %.0f", epoch, loss, BATCH // N, speed)
        logging.info("it took %.4f", (datetime.now() - started).total_seconds())
        np.savez("state.npz", epoch + 1, *weights, *momentum)
    write_results(weights)


main()
