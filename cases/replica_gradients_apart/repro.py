"""Plain `fit` under a strategy, in which each step should learn from the whole batch."""

import data
import keras
import tensorflow as tf
from model import build, train

import replicheck_probe

with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    model = build()
    loss = keras.losses.MeanSquaredError()
    model.compile(keras.optimizers.SGD(data.LEARNING_RATE), loss)
train(model)
