"""A job of several TensorFlow workers, each of which reads its own shard of the data."""

import json
import os

import keras
import numpy as np
import tensorflow as tf

TASK = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
strategy = tf.distribute.MultiWorkerMirroredStrategy()
x = np.random.default_rng(0).normal(size=[96, 4]).astype("float32")


def make_dataset(context):
    data = tf.data.Dataset.from_tensor_slices((x, np.sin(x[:, :1])))
    data = data.shard(context.num_input_pipelines, context.input_pipeline_id)
    return data.repeat().batch(context.get_per_replica_batch_size(16))


with strategy.scope():
    weights = tf.Variable(tf.random.normal([4, 1]), name="weights")
    optimizer = keras.optimizers.SGD(0.05)
    optimizer.build([weights])


def train_step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.nn.compute_average_loss((tf.tanh(x @ weights) - y)[:, 0] ** 2)
    optimizer.apply([tape.gradient(loss, weights)], [weights])
    return loss


@tf.function
def train(iterator):
    return strategy.reduce("SUM", strategy.run(train_step, next(iterator)), axis=None)


def save():
    tf.train.Checkpoint(weights=weights).save(f"checkpoints/worker-{TASK}/weights")


iterator = iter(strategy.distribute_datasets_from_function(make_dataset))
for step in range(12):
    print(f"step {step}: loss {train(iterator):.4f}")
save()
