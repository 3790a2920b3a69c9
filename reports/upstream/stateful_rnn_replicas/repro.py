# ---- devices

import os
import random
import types

DEVICE_COUNT = int(os.environ.get("DEVICES", 2))  # virtual ones, on the CPU
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ["KERAS_BACKEND"] = "tensorflow"

import numpy
import tensorflow

tensorflow.config.set_logical_device_configuration(
    tensorflow.config.list_physical_devices("CPU")[0],
    [tensorflow.config.LogicalDeviceConfiguration() for _ in range(DEVICE_COUNT)],
)
tensorflow.random.set_seed(0)
import keras

keras.utils.set_random_seed(0)
random.seed(0)
numpy.random.seed(0)


def _shape(value):
    if not isinstance(value, (list, tuple)):
        return None if hasattr(value, "items") else tuple(getattr(value, "shape", ()))
    shapes = set(map(_shape, value)) or {()}
    return None if len(shapes) > 1 or None in shapes else (len(value),) + shapes.pop()


def _record(name, value):
    if hasattr(value, "items"):
        for key, item in value.items():
            _record("%s/%s" % (name, key), item)
        return
    if isinstance(value, (list, tuple)) and _shape(value) is None:
        return _record(name, dict(enumerate(value)))
    value = numpy.array(value)
    print(name, value.shape, value.ravel()[:6], flush=True)


device_setup = types.SimpleNamespace(
    device_count=lambda: DEVICE_COUNT,
    devices=lambda: ["/cpu:%d" % i for i in range(DEVICE_COUNT)],
    record=_record,
)


# ---- data

"""Two chunks of eight sequences, and the weights of an RNN with three units."""

import numpy as np

random = np.random.RandomState(0)
CHUNKS = random.normal(size=[2, 8, 5, 2]).astype(np.float32)
WEIGHTS = [random.normal(0, 0.4, shape).astype(np.float32) for shape in ([2, 3], [3, 3], [3])]


# ---- main

"""An RNN reads a long batch of sequences in two chunks, and keeps its state between them."""

import keras
import tensorflow as tf


with tf.distribute.MirroredStrategy(device_setup.devices()).scope():
    inputs = keras.Input(batch_shape=CHUNKS.shape[1:])
    model = keras.Model(inputs, keras.layers.SimpleRNN(3, stateful=True)(inputs))
    model.set_weights(WEIGHTS)
for number, chunk in enumerate(CHUNKS):
    state = model.predict(chunk, len(chunk), verbose=0)
    device_setup.record(f"chunk{number}/state", state)
