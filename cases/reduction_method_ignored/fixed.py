"""The step sums the parts itself, so that the mean of what the replicas return is that sum."""

from typing import Any, Dict

import keras
import tensorflow as tf
from data import X, Y

import replicheck_probe


class Scored(keras.Model):  # type: ignore[misc]
    def call(self, x: Any) -> Any:
        return tf.reduce_sum(x, axis=1)

    def test_step(self, batch: Any) -> Dict[str, Any]:
        x, y = batch
        part = tf.nn.compute_average_loss((self(x) - y) ** 2, global_batch_size=len(X))
        return {"error": tf.distribute.get_replica_context().all_reduce("SUM", part)}


with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    model = Scored()
    model.compile()
model.distribute_reduction_method = "first"  # Keras 2 obeys it, and would sum again
logs = model.evaluate(X, Y, batch_size=len(X), verbose=0, return_dict=True)
replicheck_probe.record("error", logs["error"])
