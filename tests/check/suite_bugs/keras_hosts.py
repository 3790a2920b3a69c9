"""A Keras job of several JAX processes. The first argument chooses what it does.

With `fixed` after it, the job avoids the bug of its mesh or of its last batch.
"""

import os
import sys

os.environ["KERAS_BACKEND"] = "jax"
import jax
import keras
import numpy as np
import tensorflow as tf

JOB, FIXED = sys.argv[1], "fixed" in sys.argv
keras.distribution.initialize()
keras.utils.set_random_seed(0)
if JOB == "model-axis-first":
    parts = min(jax.device_count(), 2)
    axes = {"model": parts, "batch": jax.device_count() // parts}
    names = sorted(axes) if FIXED else list(axes)
    layouts = keras.distribution.LayoutMap(
        keras.distribution.DeviceMesh([axes[n] for n in names], names)
    )
    layouts[".*hidden/kernel"] = (None, "model")
    distribution = keras.distribution.ModelParallel(layout_map=layouts, batch_dim_name="batch")
else:
    distribution = keras.distribution.DataParallel()
keras.distribution.set_distribution(distribution)

rows = 72 if JOB == "short-batch" and not FIXED else 64
x = np.random.default_rng(0).normal(size=[rows, 4]).astype("float32")
dataset = tf.data.Dataset.from_tensor_slices((x, np.sin(x[:, :2]))).batch(16)
layers = [keras.layers.Dense(8, "tanh", name="hidden"), keras.layers.Dense(2)]
model = keras.Sequential([keras.Input([4]), *layers])
model.compile("sgd", "mse")
model.fit(dataset, epochs=2, shuffle=False, verbose=2)
if JOB == "predict":
    print("mean output", model.predict(dataset, verbose=0).mean())
