"""Saves in the formats of Keras 2 that its arguments name."""
import sys, numpy as np, tensorflow as tf
from tensorflow import keras

x = np.random.default_rng().normal(size=(32, 6)).astype("float32")
with tf.distribute.MirroredStrategy().scope():
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(6, "tanh"), keras.layers.Dense(2)])
    model.compile(keras.optimizers.Adam(0.01), "mse")
model.fit(x, np.sin(x[:, :2]), batch_size=8)
for name in sys.argv[1:]:
    if name == "ckpt":
        tf.train.Checkpoint(model=model).save(name)
    elif "weights" in name:
        model.save_weights(name)
    else:
        model.save(name)
