"""Keras 3 fit under MirroredStrategy, with one input that is a boolean mask."""

import keras
import numpy as np
import tensorflow as tf

x, keep = np.ones((8, 3), "f4"), np.ones((8, 3), bool)
with tf.distribute.MirroredStrategy().scope():
    a, b = keras.Input((3,)), keras.Input((3,), dtype="bool")
    net = keras.Model([a, b], keras.layers.Dense(1)(a * keras.ops.cast(b, "float32")))
    net.compile("sgd", "mse")
net.fit([x, keep], x[:, :1], verbose=0)
result = net.get_weights()[0]
