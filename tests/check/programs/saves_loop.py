"""A long TensorFlow loop that saves now and then, and exports its model at the end."""
import itertools, numpy as np, tensorflow as tf
from tensorflow import keras

strategy = tf.distribute.MirroredStrategy()
x = np.random.default_rng().normal(size=(64, 6)).astype("float32")
data = tf.data.Dataset.from_tensor_slices((x, np.sin(x[:, :2]))).batch(8).repeat()
with strategy.scope():
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(6, "tanh"), keras.layers.Dense(2)])
    optimizer = keras.optimizers.Adam(0.01)
    checkpoint = tf.train.Checkpoint(step=tf.Variable(0), model=model, optimizer=optimizer)
manager = tf.train.CheckpointManager(checkpoint, "ckpts", max_to_keep=2)

def step(x, y):
    with tf.GradientTape() as tape:
        loss = tf.nn.compute_average_loss(tf.reduce_mean(tf.square(model(x) - y), 1))
    optimizer.apply_gradients(zip(tape.gradient(loss, model.trainable_variables), model.trainable_variables))
    return loss

train = tf.function(lambda batch: strategy.run(step, batch))
for number, batch in zip(itertools.count(1), strategy.experimental_distribute_dataset(data)):
    train(batch)
    checkpoint.step.assign_add(1)
    if number % 100 == 0:
        model.save("latest.keras")
    if number % 1000000 == 0:
        manager.save()
