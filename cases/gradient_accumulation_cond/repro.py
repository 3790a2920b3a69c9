"""The optimizer accumulates the gradients of several small batches before each update."""

import keras
import tensorflow as tf
from data import BATCH, LEARNING_RATE, PARTS
from model import build, train

import replicheck_probe

with tf.distribute.MirroredStrategy(replicheck_probe.devices()).scope():
    model = build(keras.Sequential)
    model.compile(keras.optimizers.SGD(LEARNING_RATE, gradient_accumulation_steps=PARTS), "mse")
train(model, BATCH // PARTS)
