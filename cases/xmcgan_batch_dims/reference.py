"""Both runs as one pass over the examples in order, with gradients worked out in NumPy."""

from typing import Any, Dict, Tuple

import data
import numpy as np

import replicheck_probe

Tree = Dict[str, Any]


def loss_and_gradients(weights: Tree, batch: Tree) -> Tuple[Any, Tree]:
    sentence = batch["embedding"].mean(1)
    seed = np.concatenate([batch["noise"], sentence], 1)
    hidden = np.tanh(seed @ weights["generator_hidden"])
    fake = np.tanh(hidden @ weights["generator_image"])
    text = sentence @ weights["discriminator_text"]

    def judge(image: Any, sign: int) -> Tuple[Any, Any, Any]:
        """The mean of softplus(sign * score), and its slopes at the two projections."""
        features = np.tanh(image @ weights["discriminator_image"])
        score = sign * (features * text).sum(1, keepdims=True)
        slope = sign / (1 + np.exp(-score)) / len(image)
        return np.logaddexp(0, score).mean(), slope * text * (1 - features**2), slope * features

    missed, real_by_image, real_by_text = judge(batch["image"], -1)
    fooled, fake_by_image, fake_by_text = judge(fake, 1)
    caught, caught_by_image, _ = judge(fake, -1)
    by_pixels = caught_by_image @ weights["discriminator_image"].T * (1 - fake**2)
    by_hidden = by_pixels @ weights["generator_image"].T * (1 - hidden**2)
    return missed + fooled + caught, {
        "discriminator_image": batch["image"].T @ real_by_image + fake.T @ fake_by_image,
        "discriminator_text": sentence.T @ (real_by_text + fake_by_text),
        "generator_hidden": seed.T @ by_hidden,
        "generator_image": hidden.T @ by_pixels,
    }


examples = data.examples()
weights = {name: value.astype(np.float64) for name, value in data.first_weights().items()}
seen = 0
for run, size in [("earlier", data.EARLIER_BATCH), ("resumed", data.RESUMED_BATCH)]:
    for step in range(data.STEPS):
        batch = {name: value[seen : seen + size] for name, value in examples.items()}
        seen += size
        loss, gradients = loss_and_gradients(weights, batch)
        weights = {name: weights[name] - data.LEARNING_RATE * gradients[name] for name in weights}
        replicheck_probe.record(f"{run}/step{step}/ids", batch["id"])
        replicheck_probe.record(f"{run}/step{step}/loss", loss)
        replicheck_probe.record(f"{run}/step{step}/gradient", gradients)
