"""One train() for two stages. The second one's loss is a mean on each replica."""

import sys

import keras
import numpy as np
import tensorflow as tf

strategy = tf.distribute.MirroredStrategy()
x = np.random.default_rng(0).normal(size=[160, 4]).astype("float32")
with strategy.scope():
    w = tf.Variable(tf.ones([4]), name="w")
    opt = keras.optimizers.SGD(0.05)
    opt.build([w])


def right(e):
    return tf.nn.compute_average_loss(e)


def wrong(e):
    return tf.reduce_mean(e)


def train(reduce_loss):
    def step(b):
        with tf.GradientTape() as tape:
            loss = reduce_loss((tf.linalg.matvec(b, w) - b[:, 0]) ** 2)
        opt.apply_gradients([(tape.gradient(loss, w), w)])

    @tf.function
    def distributed(b):
        strategy.run(step, args=(b,))

    for b in strategy.experimental_distribute_dataset(
        tf.data.Dataset.from_tensor_slices(x).batch(16)
    ):
        distributed(b)


if "alone" not in sys.argv:
    train(right)
train(wrong)
