"""A recurrent encoder on each tower, and plain SGD on the towers' mean gradient."""

from typing import Any, List

import numpy as np
import tensorflow as tf
from data import LEARNING_RATE, SEQUENCES, STEPS, TARGETS, first_weights

import replicheck_probe


def tower_loss(cell: Any, tower: int) -> Any:
    towers = replicheck_probe.device_count()
    words = tf.unstack(tf.constant(np.split(SEQUENCES, towers)[tower]), axis=1)
    outputs, _ = tf.contrib.rnn.static_rnn(cell, words, dtype=tf.float32, scope="encoder")
    return tf.reduce_mean(tf.square(outputs[-1] - np.split(TARGETS, towers)[tower]))


def train(losses: List[Any]) -> None:
    weights = tf.trainable_variables()
    loss = tf.add_n(losses) / len(losses)
    gradients = tf.gradients(loss, weights, colocate_gradients_with_ops=True)
    values = first_weights()
    with tf.Session(config=tf.ConfigProto(allow_soft_placement=True)) as session:
        for step in range(STEPS):
            for weight, value in zip(weights, values):
                session.run(weight.initializer, {weight.initial_value: value})
            found_loss, found = session.run([loss, gradients])
            replicheck_probe.record(f"step{step}/loss", found_loss)
            replicheck_probe.record(f"step{step}/gradient", dict(zip(("kernel", "bias"), found)))
            values = [value - LEARNING_RATE * gradient for value, gradient in zip(values, found)]
