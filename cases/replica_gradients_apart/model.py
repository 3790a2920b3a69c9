"""One dense layer, and a callback that records what each step of `fit` does to it."""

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
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


def train(model: Any) -> None:
    weights = [flat_weights(model)]

    def record(step: int, logs: Any) -> None:
        weights.append(flat_weights(model))
        replicheck_probe.record(f"step{step}/update", weights[-1] - weights[-2])

    rows = tuple(np.concatenate(part) for part in zip(*data.batches()))
    dataset = tf.data.Dataset.from_tensor_slices(rows).batch(data.BATCH)
    recorder = keras.callbacks.LambdaCallback(on_train_batch_end=record)
    model.fit(dataset, shuffle=False, verbose=0, callbacks=[recorder])
