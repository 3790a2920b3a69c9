"""A whole job of Keras on JAX: a batch that grows, dropout, callbacks and an evaluation."""

import os

os.environ["KERAS_BACKEND"] = "jax"
import keras
import numpy as np

keras.distribution.set_distribution(keras.distribution.DataParallel())
N = len(keras.distribution.list_devices())
BATCH = 8 * N
x = np.random.normal(size=[320, 6]).astype("float32")
y = (x[:, 0] > 0).astype("int32")


def rate_of(epoch):
    return 0.01 * N * 0.5 ** (epoch // 2)


def report(model):
    scores = model.evaluate(x[256:], y[256:], batch_size=BATCH, return_dict=True)
    print(f"test loss {scores['loss']:.4f}")


layers = [
    keras.layers.Dense(8, "relu"),
    keras.layers.Dropout(0.1),
    keras.layers.Dense(2, "softmax"),
]
model = keras.Sequential([keras.Input([6]), *layers])
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
callbacks = [
    keras.callbacks.LearningRateScheduler(rate_of),
    keras.callbacks.ModelCheckpoint("best.keras", save_best_only=True),
]
model.fit(x[:256], y[:256], BATCH, epochs=6, validation_split=0.25, callbacks=callbacks)
report(model)
