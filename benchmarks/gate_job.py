"""The Keras script of benchmarks/gate.py."""

import keras
import numpy as np
import tensorflow as tf

x = np.random.rand(3200, 8).astype("float32")
with tf.distribute.MirroredStrategy().scope():
    layers = [keras.layers.Dense(16, "relu"), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((8,)), *layers])
    model.compile("adam", "mse", metrics=["mae"])
model.fit(x, x.sum(1), batch_size=32, epochs=10)
