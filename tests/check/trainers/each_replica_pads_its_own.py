"""Each replica gets a batch of sentences that is padded to its own longest one.

With `own`, a replica divides its loss by its own tokens, and not by those of the whole batch.
"""

import sys

import numpy as np
import tensorflow as tf

strategy = tf.distribute.MirroredStrategy()
rng = np.random.RandomState(0)
sentences = [rng.randint(1, 9, rng.randint(2, 30)) for _ in range(48)]
with strategy.scope():
    table = tf.Variable(rng.randn(9, 3).astype("float32"))
    optimizer = tf.keras.optimizers.SGD(0.1)


def batches(context):
    rows = tf.data.Dataset.from_generator(lambda: sentences, tf.int64, [None])
    return rows.padded_batch(context.get_per_replica_batch_size(8))


def learn(tokens):
    mask = tf.cast(tokens > 0, "float32")
    count = tf.distribute.get_replica_context().all_reduce("sum", tf.reduce_sum(mask))
    if "own" in sys.argv:
        count = tf.reduce_sum(mask) * strategy.num_replicas_in_sync
    with tf.GradientTape() as tape:
        errors = tf.reduce_sum((tf.one_hot(tokens, 9) @ table - 1) ** 2, -1)
        loss = tf.reduce_sum(errors * mask) / count
    optimizer.apply_gradients([(tape.gradient(loss, table), table)])


step = tf.function(lambda tokens: strategy.run(learn, (tokens,)))
for tokens in strategy.distribute_datasets_from_function(batches):
    step(tokens)
