"""Towers that generate in while loops, and share a tensor that the first loop made."""

import sys

import numpy as np
import tensorflow

tf = getattr(tensorflow.compat, "v1", tensorflow)
getattr(tf, "disable_v2_behavior", bool)()
GPUS = int(sys.argv[1])
kernel, cache = tf.get_variable("kernel", [2, 2, 4]), {}


def matrix():
    if "fixed" in sys.argv or not cache:
        cache["matrix"] = tf.reshape(kernel, [4, 4])
    return cache["matrix"]


def generate(start):
    def body(t, sample):
        return t + 1, tf.tanh(tf.matmul(sample, matrix()))

    with tf.name_scope("synthesis"):
        return tf.while_loop(lambda t, _: t < 3, body, [0, start])[1]


audio, losses, samples = tf.placeholder("float", [8, 4]), [], []
for i, part in enumerate(tf.split(audio, GPUS)):
    with tf.device(f"/gpu:{i}"):
        predicted = tf.matmul(part, tf.reshape(kernel, [4, 4]))
        losses.append(tf.reduce_mean((predicted - tf.sin(part)) ** 2))
        samples.append(generate(part))
train = tf.train.GradientDescentOptimizer(0.1).minimize(tf.add_n(losses) / GPUS)
loudness = tf.reduce_mean(tf.abs(tf.concat(samples, 0)))

clips = np.random.RandomState(0).normal(size=[11, 8, 4])
with tf.Session(config=tf.ConfigProto(allow_soft_placement=True)) as session:
    session.run(tf.global_variables_initializer())
    for batch in clips[:10]:
        session.run(train, {audio: batch})
    print("loudness", session.run(loudness, {audio: clips[10]}))
