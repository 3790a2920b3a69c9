"""The optimizer's `global_clipnorm` should bound the gradient of the whole batch."""

import keras
import tensorflow as tf
from data import LEARNING_RATE, MAX_NORM
from model import build, train

import replicheck_probe

with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    model = build()
    model.compile(keras.optimizers.SGD(LEARNING_RATE, global_clipnorm=MAX_NORM), "mse")
train(model)
