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

EXPECTED_NAME = "error"
EXPECTED_VALUE = numpy.array(
    4.72682858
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

"""One batch of eight examples, with their targets."""

import numpy as np

random = np.random.RandomState(0)
X = random.normal(size=[8, 3]).astype(np.float32)
Y = random.normal(size=[8]).astype(np.float32)


# ---- main

"""The step sums the parts itself, so that the mean of what the replicas return is that sum."""

from typing import Any, Dict

import keras
import tensorflow as tf


class Scored(keras.Model):
    def call(self, x: Any) -> Any:
        return tf.reduce_sum(x, axis=1)

    def test_step(self, batch: Any) -> Dict[str, Any]:
        x, y = batch
        part = tf.nn.compute_average_loss((self(x) - y) ** 2, global_batch_size=len(X))
        return {"error": tf.distribute.get_replica_context().all_reduce("SUM", part)}


with tf.distribute.MirroredStrategy(device_setup.devices()).scope():
    model = Scored()
    model.compile()
logs = model.evaluate(X, Y, batch_size=len(X), verbose=0, return_dict=True)
device_setup.record("error", logs["error"])
