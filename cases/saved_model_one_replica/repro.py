"""A layer that centres a batch over all replicas is saved, loaded and run under a strategy."""

import tensorflow as tf
from model import run, save

import replicheck_probe

save("./saved")
strategy = tf.distribute.MirroredStrategy(replicheck_probe.devices())
with strategy.scope():
    layer = tf.saved_model.load("./saved")
run(strategy, layer)
