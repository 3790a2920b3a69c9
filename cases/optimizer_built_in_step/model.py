"""One dense layer, and a custom loop that records what each step does to it."""

from typing import Any

import data
import keras
import numpy as np
import tensorflow as tf

import replicheck_probe


def build() -> Any:
    model = keras.Sequential([keras.Input([data.FEATURES]), keras.layers.Dense(data.OUTPUTS)])
    model.set_weights(data.first_weights())
    return model


def flat_weights(model: Any) -> Any:
    weights = model.get_weights() if model.built else data.first_weights()
    return np.concatenate([weight.ravel() for weight in weights])


def train(strategy: Any, model: Any, optimizer: Any) -> None:
    def replica_step(x: Any, y: Any) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((model(x) - y) ** 2) / (data.BATCH * data.OUTPUTS)
        weights = model.trainable_weights
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))

    def global_step(shares: Any) -> None:
        strategy.run(replica_step, args=shares)

    compiled_step = tf.function(global_step)
    for step, batch in enumerate(data.batches()):
        before = flat_weights(model)
        dataset = tf.data.Dataset.from_tensor_slices(batch).batch(data.BATCH)
        (shares,) = strategy.experimental_distribute_dataset(dataset)
        compiled_step(shares)
        replicheck_probe.record(f"step{step}/update", flat_weights(model) - before)
