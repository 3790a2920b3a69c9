"""A layer that subtracts the mean of the whole batch, and how it is saved and run."""

from typing import Any

import numpy as np
import tensorflow as tf
from data import SCALE, X

import replicheck_probe


def layer_with(scale: float) -> Any:
    layer = tf.Module()
    layer.scale = tf.Variable(scale)

    def centre(x: Any) -> Any:
        mean = tf.distribute.get_replica_context().all_reduce("MEAN", tf.reduce_mean(x, axis=0))
        return layer.scale * (x - mean)

    layer.centre = centre
    return layer


def save(path: str) -> None:
    layer = layer_with(SCALE)
    layer.centre = tf.function(layer.centre, input_signature=[tf.TensorSpec([None, X.shape[1]])])
    tf.saved_model.save(layer, path)


def run(strategy: Any, layer: Any) -> None:
    def replica_step(x: Any) -> Any:
        return layer.centre(x)

    dataset = tf.data.Dataset.from_tensor_slices(X).batch(len(X))
    (shares,) = strategy.experimental_distribute_dataset(dataset)
    outputs = strategy.experimental_local_results(strategy.run(replica_step, args=(shares,)))
    replicheck_probe.record("centred", np.concatenate(outputs))
