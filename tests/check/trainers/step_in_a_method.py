"""A model whose method holds the step. Each replica takes the mean of its own rows."""

import numpy as np
import tensorflow as tf

strategy = tf.distribute.MirroredStrategy()


class Trainer:
    def __init__(self):
        self.w = tf.Variable(tf.ones([3, 3]))
        self.optimizer = tf.keras.optimizers.SGD(0.1)

    @tf.function
    def train(self, batch):
        def step(x):
            with tf.GradientTape() as tape:
                errors = tf.reduce_sum((x @ self.w) ** 2, axis=1) / 3
                loss = tf.reduce_mean(errors)
            self.optimizer.apply_gradients([(tape.gradient(loss, self.w), self.w)])
            return errors

        return strategy.reduce("MEAN", strategy.run(step, args=(batch,)), axis=0)


with strategy.scope():
    trainer = Trainer()
rows = np.random.RandomState(0).normal(size=[48, 3]).astype("float32")
batches = tf.data.Dataset.from_tensor_slices(rows).batch(8)
for batch in strategy.experimental_distribute_dataset(batches):
    trainer.train(batch)
