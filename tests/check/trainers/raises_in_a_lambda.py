"""A loop whose step raises inside a lambda, on any number of devices."""

import tensorflow as tf

strategy = tf.distribute.MirroredStrategy()
run = tf.function(
    lambda batch: strategy.run(lambda rows: tf.matmul(rows, tf.ones((5, 1))), (batch,))
)
for batch in strategy.experimental_distribute_dataset(
    tf.data.Dataset.from_tensors(tf.ones((8, 3)))
):
    result = run(batch)
