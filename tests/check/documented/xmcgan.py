"""A checkpoint with the tf.data iterator in it. `fixed` saves a count of examples instead."""

import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from clu import checkpoint
from flax import jax_utils

N, BATCH = jax.local_device_count(), 16
examples = np.random.RandomState(0).normal(size=[512, 7, 4]).astype("float32")


def batches(skip):
    dataset = tf.data.Dataset.from_tensor_slices(examples).skip(skip)
    return iter(dataset.batch(BATCH // N, True).batch(N, True).prefetch(2))


@functools.partial(jax.pmap, axis_name="batch")
def train_step(w, x):
    loss, grads = jax.value_and_grad(lambda w: ((jnp.tanh(x @ w) - x) ** 2).mean())(w)
    return w - 0.1 * jax.lax.pmean(grads, "batch"), jax.lax.pmean(loss, "batch")


iterator = batches(0)
saver = checkpoint.Checkpoint("workdir", {} if "fixed" in sys.argv else {"iterator": iterator})
state = saver.restore_or_initialize({"w": np.full([4, 4], 0.1, "float32"), "seen": 0})
if "fixed" in sys.argv:
    iterator = batches(state["seen"])
w = jax_utils.replicate(state["w"])
for seen in range(state["seen"] + BATCH, 13 * BATCH, BATCH):
    w, loss = train_step(w, next(iterator).numpy())
    if seen % (4 * BATCH) == 0:
        print("examples", seen, "loss", float(loss.mean()))
        saver.save({"w": np.asarray(w)[0], "seen": seen})
