"""A built-in loss with its default reduction, the mean over the examples that a replica sees."""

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
