"""A hand-written loop, correct on Keras 2 and 3."""
import numpy as np, tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers

strategy = tf.distribute.MirroredStrategy()
x = np.random.default_rng().normal(size=(64, 6)).astype("float32")
data = strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices((x, np.sin(x[:, :2]))).batch(8))
with strategy.scope():
    model = keras.Sequential([keras.Input((6,)), layers.Dense(6), layers.BatchNormalization(), layers.Dropout(0.1), layers.Dense(6, activation="tanh"), layers.Dense(2)])
    optimizer = keras.optimizers.Adam(0.01)
    error = keras.metrics.MeanAbsoluteError()

def step(x, y):
    with tf.GradientTape() as tape:
        predicted = model(x, training=True)
        loss = tf.nn.compute_average_loss(tf.reduce_mean(tf.square(predicted - y), 1))
    optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables))
    error.update_state(y, predicted)
    return loss

@tf.function
def train(batch):
    return strategy.reduce("SUM", strategy.run(step, batch), None)

for epoch in range(3):
    for batch in data:
        train(batch)
