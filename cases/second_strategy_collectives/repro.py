"""Two models of different sizes are trained in turn, each under a strategy of its own."""

import tensorflow as tf
from data import WIDTHS
from model import first_step

import replicheck_probe

for width in WIDTHS:
    strategy = tf.distribute.MirroredStrategy(replicheck_probe.devices())
    first_step(strategy, width)
