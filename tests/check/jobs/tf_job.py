"""A whole job in a TensorFlow loop: BatchNorm, dropout, a schedule, metrics and checkpoints."""

import time

import keras
import numpy as np
import tensorflow as tf

strategy = tf.distribute.MirroredStrategy()
N, ROWS, EPOCHS = strategy.num_replicas_in_sync, 128, 3
BATCH = 8 * N
x = np.random.default_rng(0).normal(size=[ROWS + 40, 6]).astype("float32")
data = tf.data.Dataset.from_tensor_slices((x, np.sin(x[:, :2])))
train_data = strategy.experimental_distribute_dataset(data.take(ROWS).shuffle(ROWS).batch(BATCH))
test_data = strategy.experimental_distribute_dataset(data.skip(ROWS).batch(BATCH))
with strategy.scope():
    layers = [keras.layers.Dense(8), keras.layers.BatchNormalization(), keras.layers.Dropout(0.1)]
    model = keras.Sequential([keras.Input([6]), *layers, keras.layers.Dense(2)])
    rate = keras.optimizers.schedules.CosineDecay(0.01, EPOCHS * ROWS // BATCH)
    optimizer = keras.optimizers.Adam(rate)
    optimizer.build(model.trainable_variables)
    epochs_done = tf.Variable(0, trainable=False)
checkpoint = tf.train.Checkpoint(model=model, epochs_done=epochs_done)
manager = tf.train.CheckpointManager(checkpoint, "checkpoints", max_to_keep=2)
checkpoint.restore(manager.latest_checkpoint)


def train_step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.nn.compute_average_loss(tf.reduce_sum((model(x, training=True) - y) ** 2, 1))
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    return loss


def test_step(x, y):
    return tf.reduce_sum(abs(model(x) - y)), tf.cast(tf.size(y), "float32")


@tf.function
def train(batch):
    return strategy.reduce("SUM", strategy.run(train_step, batch), axis=None)


@tf.function
def test(batch):
    return tf.stack(strategy.reduce("SUM", strategy.run(test_step, batch), axis=None))


def evaluate():
    total, count = sum(test(batch) for batch in test_data).numpy()
    print(f"test error {total / count:.4f}")


for epoch in range(epochs_done.numpy(), EPOCHS):
    began = time.time()
    loss = np.mean([train(batch) for batch in train_data])
    print(f"epoch {epoch}: loss {loss:.4f} in {time.time() - began:.2f}s, batches of {BATCH}")
    evaluate()
    epochs_done.assign(epoch + 1)
    manager.save()
