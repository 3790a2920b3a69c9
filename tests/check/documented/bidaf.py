"""Towers on TensorFlow 1 that turn reuse on in the root scope. `fixed` confines it."""

import sys

import numpy as np
import tensorflow

tf = getattr(tensorflow.compat, "v1", tensorflow)
getattr(tf, "disable_v2_behavior", bool)()
GPUS, BATCH = int(sys.argv[1]), 16


def tower_loss(x, y):
    hidden = tf.tanh(tf.matmul(x, tf.get_variable("hidden", [5, 8])))
    return tf.reduce_mean(
        (tf.matmul(hidden, tf.get_variable("output", [8, 1])) - y) ** 2, name="cost"
    )


optimizer, inputs, losses, gradients = tf.train.MomentumOptimizer(0.05, 0.9), [], [], []
for i in range(GPUS):
    with tf.name_scope(f"tower{i}"), tf.device(f"/gpu:{i}"):
        inputs.append((tf.placeholder("float", [None, 5]), tf.placeholder("float", [None, 1])))
        if "fixed" in sys.argv:
            with tf.variable_scope(tf.get_variable_scope(), reuse=i > 0):
                losses.append(tower_loss(*inputs[i]))
        else:
            if i:
                tf.get_variable_scope().reuse_variables()
            losses.append(tower_loss(*inputs[i]))
        gradients.append(tf.gradients(losses[i], tf.trainable_variables()))
divisor = 1 if "summed" in sys.argv else GPUS
means = [tf.add_n([own[n] for own in gradients]) / divisor for n in range(2)]
loss = tf.add_n(losses) / GPUS
with tf.control_dependencies([loss, *means]):
    train = optimizer.apply_gradients([(means[n], tf.trainable_variables()[n]) for n in range(2)])

random = np.random.RandomState(0)
with tf.Session(config=tf.ConfigProto(allow_soft_placement=True)) as session:
    session.run(tf.global_variables_initializer())
    for step in range(20):
        shards = np.split(random.normal(size=[BATCH, 5]), GPUS)
        feeds = {inputs[i]: (shards[i], np.sin(shards[i][:, :1])) for i in range(GPUS)}
        print(f"step {step} on {GPUS} GPUs: loss {session.run([loss, train], feeds)[0]:.5f}")
