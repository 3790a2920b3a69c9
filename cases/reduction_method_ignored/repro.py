"""A custom test_step returns its replica's part of the error, and asks Keras to sum the parts."""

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
        return {"error": part}


with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    model = Scored()
    model.compile()
model.distribute_reduction_method = "sum"
logs = model.evaluate(X, Y, batch_size=len(X), verbose=0, return_dict=True)
replicheck_probe.record("error", logs["error"])
