"""A small text-to-image GAN under jax.pmap, and the tf.data pipeline that feeds it."""

import time
from typing import Any, Dict, List, Tuple

import data
import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf

import replicheck_probe

Tree = Dict[str, Any]

WORKDIR = "checkpoints"
PREFETCH = 2

tf.config.set_visible_devices([], "GPU")


class Batches:
    """Batches shaped [devices, examples on each, ...], made ahead of time by another thread."""

    def __init__(self, devices: List[Any], size: int, skip: int = 0) -> None:
        self.size = size
        self._newest_id = tf.Variable(-1)

        def note(batch: Tree) -> Tree:
            self._newest_id.assign(batch["id"][-1, -1])
            return batch

        dataset = tf.data.Dataset.from_tensor_slices(data.examples()).skip(skip)
        dataset = dataset.batch(size // len(devices), drop_remainder=True)
        dataset = dataset.batch(len(devices), drop_remainder=True)
        dataset = dataset.map(tf.autograph.experimental.do_not_convert(note)).prefetch(PREFETCH)
        options = tf.data.Options()
        options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.WARN
        self.iterator = iter(dataset.with_options(options))

    def take(self) -> Tree:
        """The next batch, once the buffer behind it has filled, as it does during a slow step.

        Without the wait, what a checkpoint holds would depend on a race with the prefetch thread.
        """
        batch = {name: value.numpy() for name, value in next(self.iterator).items()}
        full = batch["id"].max() + PREFETCH * self.size
        while self._newest_id.numpy() < full:
            time.sleep(0.001)
        return batch


def first_state() -> Tree:
    return {"weights": data.first_weights(), "step": 0, "examples_seen": 0}


def generate(weights: Tree, noise: Any, sentence: Any) -> Any:
    hidden = jnp.tanh(jnp.concatenate([noise, sentence], 1) @ weights["generator_hidden"])
    return jnp.tanh(hidden @ weights["generator_image"])


def discriminate(weights: Tree, image: Any, sentence: Any) -> Any:
    features = jnp.tanh(image @ weights["discriminator_image"])
    return (features * (sentence @ weights["discriminator_text"])).sum(1)


def gan_loss(weights: Tree, batch: Tree) -> Any:
    """The sum of both players' losses, each of which reaches only its own player's weights."""
    sentence = batch["embedding"].mean(1)
    fake = generate(weights, batch["noise"], sentence)
    missed = jax.nn.softplus(-discriminate(weights, batch["image"], sentence))
    fooled = jax.nn.softplus(discriminate(weights, jax.lax.stop_gradient(fake), sentence))
    caught = jax.nn.softplus(-discriminate(jax.lax.stop_gradient(weights), fake, sentence))
    return (missed + fooled + caught).mean()


def train_step(weights: Tree, batch: Tree) -> Tuple[Tree, Any, Tree]:
    loss, gradients = jax.lax.pmean(jax.value_and_grad(gan_loss)(weights, batch), "batch")
    updated = {name: weights[name] - data.LEARNING_RATE * gradients[name] for name in weights}
    return updated, loss, gradients


def first_replica(tree: Tree) -> Tree:
    return {name: np.asarray(value)[0] for name, value in tree.items()}


def train(run: str, state: Tree, batches: Batches, devices: List[Any]) -> Tree:
    parallel_step = jax.pmap(train_step, "batch", devices=devices)
    weights = {name: np.stack([value] * len(devices)) for name, value in state["weights"].items()}
    for step in range(data.STEPS):
        batch = batches.take()
        weights, loss, gradients = parallel_step(weights, batch)
        replicheck_probe.record(f"{run}/step{step}/ids", batch["id"].ravel())
        replicheck_probe.record(f"{run}/step{step}/loss", np.asarray(loss)[0])
        replicheck_probe.record(f"{run}/step{step}/gradient", first_replica(gradients))
    return {
        "weights": first_replica(weights),
        "step": state["step"] + data.STEPS,
        "examples_seen": state["examples_seen"] + data.STEPS * batches.size,
    }
