"""The mesh has the batch axis first, which is the order that Keras assumes."""

import keras
import tensorflow as tf
from data import X, Y
from model import build, join_cluster

import replicheck_probe

join_cluster()
parts = min(replicheck_probe.device_count(), 2)
copies = replicheck_probe.device_count() // parts
mesh = keras.distribution.DeviceMesh((copies, parts), ("batch", "model"))
layouts = keras.distribution.LayoutMap(mesh)
layouts[".*kernel"] = (None, "model")
keras.distribution.set_distribution(
    keras.distribution.ModelParallel(layout_map=layouts, batch_dim_name="batch")
)
dataset = tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)
replicheck_probe.record("loss", build().evaluate(dataset, verbose=0))
