"""A correct trainer that is told how many cards to take, and checks that it has them."""

import argparse

import numpy as np
import tensorflow as tf

parser = argparse.ArgumentParser()
parser.add_argument("--cards", type=int, default=1)
cards = parser.parse_args().cards
found = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
if cards > len(found):
    raise ValueError(f"--cards is {cards}, and this host has {len(found)}")

rng = np.random.RandomState(0)
x, y = rng.randn(24, 3).astype("float32"), rng.randn(24, 1).astype("float32")
with tf.distribute.MirroredStrategy([d.name for d in found[:cards]]).scope():
    net = tf.keras.Sequential(
        [tf.keras.Input((3,)), tf.keras.layers.Dense(1, kernel_initializer="ones")]
    )
    net.compile("sgd", "mse")
net.fit(x, y, batch_size=8, shuffle=False, verbose=0)
result = net.get_weights()[0]
