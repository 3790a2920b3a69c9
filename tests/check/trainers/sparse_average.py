"""Sparse gradients are averaged value by value, though each replica has other rows."""

import sys

import keras
import numpy as np
import tensorflow as tf

FIXED = "fixed" in sys.argv
strategy = tf.distribute.MirroredStrategy(
    tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
)
keras.utils.set_random_seed(0)
words = np.random.randint(0, 20, size=(96, 3))
y = np.random.normal(size=20).astype("float32")[words].sum(1, keepdims=True)
data = strategy.experimental_distribute_dataset(
    tf.data.Dataset.from_tensor_slices((words, y)).batch(16).repeat(5)
)
with strategy.scope():
    model = keras.Sequential(
        [
            keras.Input((3,), dtype="int64"),
            keras.layers.Embedding(20, 4),
            keras.layers.Flatten(),
            keras.layers.Dense(1),
        ]
    )
    optimizer = keras.optimizers.SGD(0.1)
    optimizer.build(model.trainable_variables)


def averaged(gradient):
    replicas = tf.distribute.get_replica_context()
    if isinstance(gradient, tf.IndexedSlices) and not FIXED:
        values = replicas.all_reduce("MEAN", gradient.values)
        return tf.IndexedSlices(values, gradient.indices, gradient.dense_shape)
    return replicas.all_reduce("MEAN", tf.convert_to_tensor(gradient))


def step(words, y):
    with tf.GradientTape() as tape:
        loss = tf.nn.compute_average_loss(tf.reduce_sum((model(words) - y) ** 2, 1))
    gradients = [averaged(g) for g in tape.gradient(loss, model.trainable_variables)]
    optimizer.apply(gradients, model.trainable_variables)
    return loss


@tf.function
def everywhere(batch):
    return strategy.reduce("SUM", strategy.run(step, batch), axis=None)


losses = [float(everywhere(batch)) for batch in data]
print("first loss", losses[0], "last loss", losses[-1])
