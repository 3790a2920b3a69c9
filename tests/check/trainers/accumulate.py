"""Gradients are gathered over 8 batches in variables, then applied by a second function."""

import sys

import keras
import numpy as np
import tensorflow as tf

EVERY = 8
KIND = {}
if "fixed" in sys.argv:
    KIND = {
        "synchronization": tf.VariableSynchronization.ON_READ,
        "aggregation": tf.VariableAggregation.SUM,
    }
elif "summed" in sys.argv:
    KIND = {"aggregation": tf.VariableAggregation.SUM}
strategy = tf.distribute.MirroredStrategy(
    tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
)
keras.utils.set_random_seed(0)
x = np.random.normal(size=(256, 5)).astype("float32")
y = np.sin(x).sum(1, keepdims=True)
data = strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices((x, y)).batch(8))
with strategy.scope():
    model = keras.Sequential(
        [keras.Input((5,)), keras.layers.Dense(8, "tanh"), keras.layers.Dense(1)]
    )
    optimizer = keras.optimizers.SGD(0.05)
    optimizer.build(model.trainable_variables)
    sums = [
        tf.Variable(tf.zeros(v.shape), trainable=False, **KIND) for v in model.trainable_variables
    ]


def gather(x, y):
    with tf.GradientTape() as tape:
        loss = tf.nn.compute_average_loss(tf.reduce_sum((model(x) - y) ** 2, 1))
    gradients = tape.gradient(loss, model.trainable_variables)
    for total, gradient in zip(sums, gradients, strict=True):
        total.assign_add(gradient)
    return loss


def apply():
    optimizer.apply([total / EVERY for total in sums], model.trainable_variables)
    for total in sums:
        total.assign(tf.zeros_like(total))


gather_all = tf.function(
    lambda batch: strategy.reduce("SUM", strategy.run(gather, batch), axis=None)
)
apply_all = tf.function(lambda: strategy.run(apply))
for number, batch in enumerate(data, 1):
    loss = gather_all(batch)
    if number % EVERY == 0:
        apply_all()
print("mse", float(np.mean((model(x).numpy() - y) ** 2)))
