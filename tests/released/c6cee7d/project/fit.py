import keras
import numpy as np
import tensorflow as tf

keras.utils.set_random_seed(0)
x = np.random.RandomState(0).rand(16, 3).astype("float32")
with tf.distribute.MirroredStrategy().scope():
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])
    model.compile("sgd", lambda y, p: keras.ops.mean((y - p) ** 2))
model.fit(x, x.sum(1, keepdims=True), batch_size=8, verbose=0)
