"""All the towers call one cell, in a scope that reuses the first tower's weights."""

import tensorflow as tf
from data import UNITS
from model import tower_loss, train

import replicheck_probe

cell = tf.contrib.rnn.BasicRNNCell(UNITS)
losses = []
for i in range(replicheck_probe.device_count()):
    with tf.device(f"/gpu:{i}"), tf.variable_scope(tf.get_variable_scope(), reuse=i > 0):
        losses.append(tower_loss(cell, i))

train(losses)
