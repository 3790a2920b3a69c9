"""A trainer with one step for a single card and another for several. It resumes by itself.

With `unscaled`, only the step for several forgets to divide by their number.
"""

import sys

import numpy as np
import tensorflow as tf

cards = len(tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU"))
rng = np.random.RandomState(0)
x, y = rng.randn(32, 3).astype("float32"), rng.randn(32, 1).astype("float32")
batches = tf.data.Dataset.from_tensor_slices((x, y)).batch(8)


def build():
    tf.keras.utils.set_random_seed(0)
    layers = [tf.keras.layers.Dense(4, "tanh"), tf.keras.layers.Dense(1)]
    return tf.keras.Sequential([tf.keras.Input((3,)), *layers]), tf.keras.optimizers.SGD(0.1)


if cards == 1:
    net, optimizer = build()
    mean_loss = tf.keras.metrics.Mean()

    @tf.function
    def learn(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((net(x) - y) ** 2)
        optimizer.apply(tape.gradient(loss, net.weights), net.weights)
        mean_loss(loss)

    take_step = learn
else:
    strategy = tf.distribute.MirroredStrategy()
    batches = strategy.experimental_distribute_dataset(batches)
    with strategy.scope():
        net, optimizer = build()

    def learn(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((net(x) - y) ** 2) / (1 if "unscaled" in sys.argv else cards)
        optimizer.apply(tape.gradient(loss, net.weights), net.weights)

    take_step = tf.function(lambda x, y: strategy.run(learn, (x, y)))

checkpoint = tf.train.Checkpoint(net=net)
manager = tf.train.CheckpointManager(checkpoint, "saved", 1)
manager.restore_or_initialize()
for _ in range(int(checkpoint.save_counter), 3):
    for batch in batches:
        take_step(*batch)
    manager.save()
