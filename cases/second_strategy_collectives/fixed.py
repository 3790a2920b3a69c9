"""One strategy serves both models, so its collective keys keep counting."""

import tensorflow as tf
from data import WIDTHS
from model import first_step

import replicheck_probe

strategy = tf.distribute.MirroredStrategy(replicheck_probe.devices())
for width in WIDTHS:
    first_step(strategy, width)
