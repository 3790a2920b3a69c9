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

EXPECTED_NAME = "largest_input"
EXPECTED_VALUE = numpy.array(
    7.0969348
)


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
    if name == EXPECTED_NAME:
        shapes = value.shape, EXPECTED_VALUE.shape
        assert shapes[0] == shapes[1], "%s has the shape %s, not %s" % ((name,) + shapes)
        numpy.testing.assert_allclose(
            value.astype(EXPECTED_VALUE.dtype), EXPECTED_VALUE, rtol=0.0001, atol=1e-05, err_msg=name
        )


device_setup = types.SimpleNamespace(
    device_count=lambda: DEVICE_COUNT,
    devices=lambda: ["/cpu:%d" % i for i in range(DEVICE_COUNT)],
    record=_record,
)


# ---- data

"""A batch whose later rows are larger."""

import numpy as np

random = np.random.RandomState(0)
INPUTS = (random.uniform(0.5, 1, [8, 4]) * np.arange(1, 9)[:, None]).astype(np.float32)
TARGETS = random.normal(size=[8, 2]).astype(np.float32)


# ---- main

"""One step of float8 training, which notes the largest input to choose its next scale."""

import keras
import tensorflow as tf


with tf.distribute.MirroredStrategy(device_setup.devices()).scope():
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(2)])
    model.quantize("float8")
    model.compile("sgd", "mse")
model.fit(INPUTS, TARGETS, len(INPUTS), shuffle=False, verbose=0)
device_setup.record("largest_input", model.layers[0].inputs_amax_history.numpy()[0])
