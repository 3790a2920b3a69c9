"""Saves a model with parts of its own in every way that Keras 3 has."""
import os, pickle, tempfile, numpy as np, tensorflow as tf, keras
from keras import layers

x = np.random.default_rng().normal(size=(64, 6)).astype("float32")

class Gain(layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight(shape=shape[-1:], initializer="ones", name="gain")

    def call(self, x):
        return x * self.gain

def quartic(y, predicted):
    return keras.ops.mean((y - predicted) ** 4, -1)

def main():
    with tf.distribute.MirroredStrategy().scope():
        model = keras.Sequential([keras.Input((6,)), layers.Dense(6, "tanh"), Gain(), layers.BatchNormalization(), layers.Dropout(0.1), layers.Lambda(lambda h: 2 * h), layers.Dense(2)])
        model.compile(keras.optimizers.Adam(0.01), quartic)
    rarely = keras.callbacks.ModelCheckpoint("runs/{epoch:02d}.weights.h5", save_weights_only=True, save_freq=1000)
    model.fit(x, np.sin(x[:, :2]), batch_size=8, epochs=200, callbacks=[rarely])
    with tempfile.TemporaryDirectory() as folder:
        keras.saving.save_model(model, os.path.join(folder, "model.keras"))
    for _ in range(20):
        tf.train.Checkpoint(model=model, optimizer=model.optimizer).write("runs/state")
    with open("weights.pickle", "wb") as file:
        pickle.dump(model.get_weights(), file)

main()
