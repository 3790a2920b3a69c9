"""A linear model on the first few features, and the gradient of its first step."""

from typing import Any

import tensorflow as tf
from data import X

import replicheck_probe


def first_step(strategy: Any, width: int) -> None:
    with strategy.scope():
        weights = tf.Variable(tf.ones([width]))

    def replica_step(x: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.linalg.matvec(x, weights) ** 2) / len(X)
        return tf.distribute.get_replica_context().all_reduce("SUM", tape.gradient(loss, weights))

    def global_step(shares: Any) -> Any:
        return strategy.run(replica_step, args=(shares,))

    dataset = tf.data.Dataset.from_tensor_slices(X[:, :width]).batch(len(X))
    (shares,) = strategy.experimental_distribute_dataset(dataset)
    gradients = strategy.experimental_local_results(tf.function(global_step)(shares))
    replicheck_probe.record(f"width{width}/gradient", gradients[0].numpy())
