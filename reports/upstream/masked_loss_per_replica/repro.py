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

EXPECTED_NAME = "update"
EXPECTED_VALUE = numpy.array(
    [[-0.0, -0.0], [-0.00350164063, -0.0303633041], [0.0244527534, 0.0124997473],
     [0.0300817471, -0.0189246619], [0.0903714763, 0.0329663241], [0.0467380318, -0.0348131177],
     [-0.00719161797, -0.0231161183]]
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
            value.astype(EXPECTED_VALUE.dtype), EXPECTED_VALUE, rtol=0.0001, atol=9.04e-07, err_msg=name
        )


device_setup = types.SimpleNamespace(
    device_count=lambda: DEVICE_COUNT,
    devices=lambda: ["/cpu:%d" % i for i in range(DEVICE_COUNT)],
    record=_record,
)


# ---- data

"""Eight sequences, padded with zeros and sorted by length; their targets; and a table."""

import numpy as np

random = np.random.RandomState(0)
LENGTHS = np.array([1, 1, 2, 3, 4, 5, 6, 6])
TOKENS = (random.randint(1, 7, [8, 6]) * (np.arange(6) < LENGTHS[:, None])).astype(np.int32)
TARGETS = random.normal(size=[8, 6, 2]).astype(np.float32)
TABLE = random.normal(size=[7, 2]).astype(np.float32)
LEARNING_RATE = 0.5


# ---- main

"""One step on padded sequences, with the mask that the embedding makes."""

import keras
import tensorflow as tf


loss, weights = keras.losses.MeanSquaredError(), None
with tf.distribute.MirroredStrategy(device_setup.devices()).scope():
    embedding = keras.layers.Embedding(*TABLE.shape, mask_zero=True)
    model = keras.Sequential([keras.Input(TOKENS.shape[1:], dtype="int32"), embedding])
    model.set_weights([TABLE])
    model.compile(keras.optimizers.SGD(LEARNING_RATE), loss)
model.fit(TOKENS, TARGETS, len(TOKENS), sample_weight=weights, shuffle=False, verbose=0)
device_setup.record("update", model.get_weights()[0] - TABLE)
