"""After each step, a callback gives every replica the largest of their scales and histories."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from data import INPUTS, TARGETS

import replicheck_probe


class ShareScales(keras.callbacks.Callback):  # type: ignore[misc]
    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        for weight in self.model.weights:
            if weight.overwrite_with_gradient:
                copies = self.model.distribute_strategy.experimental_local_results(weight.value)
                weight.assign(np.max([copy.numpy() for copy in copies], axis=0))


with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(2)])
    model.quantize("float8")
    model.compile("sgd", "mse")
model.fit(INPUTS, TARGETS, len(INPUTS), shuffle=False, verbose=0, callbacks=[ShareScales()])
replicheck_probe.record("largest_input", model.layers[0].inputs_amax_history.numpy()[0])
