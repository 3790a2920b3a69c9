"""One dense layer with known weights, and the job that it runs in."""

from typing import Any

import jax
import keras
from data import KERNEL

import replicheck_probe


def join_cluster() -> None:
    rank, coordinator, workers = replicheck_probe.cluster()
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(coordinator, len(workers), rank)


def build() -> Any:
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(2, use_bias=False)])
    model.set_weights([KERNEL])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    return model
