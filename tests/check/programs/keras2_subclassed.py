"""Nested models with RNNs and a train_step of their own, correct on Keras 2 and 3."""
import numpy as np, tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers

x = np.random.default_rng().normal(size=(64, 4, 3)).astype("float32")
data = tf.data.Dataset.from_tensor_slices((x, np.sin(x[:, 0]))).shuffle(64).batch(8)

class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.head = keras.Sequential([layers.LayerNormalization(), layers.Dense(3), layers.Dense(3)])
        self.encoder = keras.Sequential([layers.Bidirectional(layers.LSTM(3, return_sequences=True)), layers.GRU(3)])
        self.shift = self.add_weight(shape=(3,), initializer="random_normal")
        self.tracker = keras.metrics.Mean(name="error")

    def call(self, x):
        return self.head(self.encoder(x) + self.shift)

    def train_step(self, batch):
        x, y = batch
        with tf.GradientTape() as tape:
            rows = tf.reduce_mean(tf.square(self(x, training=True) - y), 1)
            loss = tf.nn.compute_average_loss(rows)
        self.optimizer.apply_gradients(zip(tape.gradient(loss, self.trainable_weights), self.trainable_weights))
        self.tracker.update_state(rows)
        return {"error": self.tracker.result()}

with tf.distribute.MirroredStrategy().scope():
    model = Net()
    model.compile(keras.optimizers.RMSprop(0.01, momentum=0.5))
model.fit(data, epochs=2)
