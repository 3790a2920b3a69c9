"""A model whose output class cannot be rebuilt, so that a mirrored predict is empty."""

import collections
import sys

import numpy as np
import tensorflow as tf


class Result(collections.OrderedDict):
    """Takes (name, value) pairs, and ignores anything else."""

    def __init__(self, pairs=()):
        super().__init__()
        self.update(pair for pair in pairs if isinstance(pair, tuple))


class Classifier(tf.keras.Model):
    def __init__(self):
        super().__init__()
        self.head = tf.keras.layers.Dense(3)

    def call(self, x):
        return (dict if "fixed" in sys.argv else Result)([("logits", self.head(x))])


devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
strategy = (
    tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else tf.distribute.get_strategy()
)
tf.random.set_seed(0)
x = np.random.default_rng(0).normal(size=(32, 5)).astype("float32")
with strategy.scope():
    model = Classifier()
    model(x[:2])
result = model.predict(x, batch_size=8, verbose=0)
print({name: (value.shape, float(value.sum())) for name, value in result.items()})
