"""Keras 2 and 3 list its weights in other orders. With `adam` they train it differently too."""
import sys, numpy as np, tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers

rng = np.random.default_rng()
tokens = rng.integers(20, size=(72, 5))
labels = {"kind": rng.integers(3, size=72), "size": rng.normal(size=(72, 1)).astype("float32")}

class Block(layers.Layer):
    def __init__(self):
        super().__init__()
        self.norm = layers.BatchNormalization()
        self.dense = layers.Dense(4, activation="tanh")
        self.gain = self.add_weight(shape=(4,), initializer="random_normal")

    def call(self, x, training=None):
        return self.dense(self.norm(x, training=training)) * (1 + self.gain)

with tf.distribute.MirroredStrategy().scope():
    inputs = keras.Input((5,), dtype="int32")
    h = layers.Embedding(20, 4)(inputs)
    h = h + layers.MultiHeadAttention(2, 2)(h, h)
    h = layers.Dropout(0.2)(Block()(layers.GlobalAveragePooling1D()(h)))
    model = keras.Model(inputs, {"kind": layers.Dense(3, name="kind")(h), "size": layers.Dense(1, name="size")(h)})
    losses = {"kind": keras.losses.SparseCategoricalCrossentropy(from_logits=True), "size": "mse"}
    model.compile(keras.optimizers.Adam(0.01) if "adam" in sys.argv else keras.optimizers.SGD(0.01, 0.9), losses, loss_weights={"kind": 1.0, "size": 0.5}, metrics={"kind": "accuracy", "size": "mae"})
model.fit(tokens, labels, batch_size=8, epochs=3)
model.fit(tokens, labels, batch_size=8, epochs=3)
model.predict(tokens, batch_size=8)
