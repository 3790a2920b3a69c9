"""Each tower makes a cell of its own, in a scope that reuses the first tower's weights."""

import tensorflow as tf
from data import UNITS
from model import tower_loss, train

import replicheck_probe

losses = []
for i in range(replicheck_probe.device_count()):
    with tf.device(f"/gpu:{i}"), tf.variable_scope(tf.get_variable_scope(), reuse=i > 0):
        losses.append(tower_loss(tf.contrib.rnn.BasicRNNCell(UNITS), i))

train(losses)
