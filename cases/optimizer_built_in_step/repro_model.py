"""The model has no input shape, so the first step creates its weights too."""

import data
import keras
import tensorflow as tf
from model import train

import replicheck_probe

kernel, bias = map(keras.initializers.Constant, data.first_weights())
strategy = tf.distribute.MirroredStrategy(replicheck_probe.devices())
with strategy.scope():
    layer = keras.layers.Dense(data.OUTPUTS, kernel_initializer=kernel, bias_initializer=bias)
    model = keras.Sequential([layer])
    optimizer = keras.optimizers.SGD(data.LEARNING_RATE, momentum=data.MOMENTUM)
train(strategy, model, optimizer)
