"""The layer is built again from its code, and only its variables are read from the SavedModel."""

import tensorflow as tf
from model import layer_with, run, save

import replicheck_probe

save("./saved")
strategy = tf.distribute.MirroredStrategy(replicheck_probe.devices())
with strategy.scope():
    layer = layer_with(scale=0.0)
    tf.train.Checkpoint(layer).restore("./saved").expect_partial()
run(strategy, layer)
