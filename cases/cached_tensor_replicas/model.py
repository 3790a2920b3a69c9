"""One causal convolution, trained on whole clips and then run a sample at a time."""

from typing import Any, Callable

import numpy as np
import tensorflow as tf

import replicheck_probe

CLIPS, SAMPLES, CHANNELS, WIDTH = 8, 12, 2, 3
STEPS = 3
LEARNING_RATE = 0.1

strategy = tf.distribute.MirroredStrategy(replicheck_probe.devices())
random = np.random.RandomState(0)
phase = random.uniform(0, 6, [CLIPS, 1, CHANNELS]) + 0.5 * np.arange(SAMPLES)[:, None]
shards = np.split(np.sin(phase).astype(np.float32), strategy.num_replicas_in_sync)
audio = strategy.experimental_distribute_values_from_function(
    lambda replica: tf.constant(shards[replica.replica_id_in_sync_group])
)
with strategy.scope():
    kernel = tf.Variable(random.normal(0, 0.4, [WIDTH, CHANNELS, CHANNELS]), dtype=tf.float32)


def gradient(clips: Any) -> Any:
    with tf.GradientTape() as tape:
        predicted = tf.tanh(tf.nn.conv1d(clips[:, :-1], kernel, 1, "VALID"))
        errors = tf.reduce_mean(tf.square(predicted - clips[:, WIDTH:]), [1, 2])
        loss = tf.reduce_sum(errors) / CLIPS
    return tape.gradient(loss, kernel)


def synthesize(clips: Any, kernel_matrix: Callable[[], Any]) -> Any:
    """Continues the start of each clip, and returns the last samples."""

    def advance(time: Any, window: Any) -> Any:
        sample = tf.tanh(tf.reshape(window, [-1, WIDTH * CHANNELS]) @ kernel_matrix())
        return time + 1, tf.concat([window[:, 1:], sample[:, None]], 1)

    return tf.while_loop(lambda time, _: time < SAMPLES, advance, (WIDTH, clips[:, :WIDTH]))[1]


def train_and_synthesize(kernel_matrix: Callable[[], Any]) -> None:
    gradients = tf.function(lambda: strategy.run(gradient, (audio,)))
    samples = tf.function(lambda: strategy.run(synthesize, (audio, kernel_matrix)))
    for step in range(STEPS):
        total = strategy.reduce("SUM", gradients(), axis=None)
        kernel.assign_sub(LEARNING_RATE * total)
        replicheck_probe.record(f"step{step}/gradient", total.numpy())
        parts = strategy.experimental_local_results(samples())
        replicheck_probe.record(f"step{step}/samples", np.concatenate(parts))
