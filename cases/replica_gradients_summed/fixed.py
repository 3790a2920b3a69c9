"""Each replica sums its losses and divides by the size of the whole batch."""

import data
import keras
import tensorflow as tf
from model import build, train

import replicheck_probe

with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    model = build()
    loss = keras.losses.MeanSquaredError(reduction="sum")
    model.compile(keras.optimizers.SGD(data.LEARNING_RATE), loss, loss_weights=1 / data.BATCH)
train(model)
