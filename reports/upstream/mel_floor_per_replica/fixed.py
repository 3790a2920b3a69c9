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

EXPECTED_NAME = "decibels"
EXPECTED_VALUE = numpy.array(
    [[-11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085,
      -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085,
      -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085],
     [-11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085,
      -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085,
      -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085],
     [-11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085,
      -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085,
      -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085],
     [-11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085,
      -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085,
      -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085],
     [-11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -10.1614056, -11.4262085,
      -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085, -11.4262085,
      -11.4262085, -11.4262085, -10.979845, -11.4262085, -11.4262085, -11.4262085],
     [-11.2909231, -4.46271801, -5.93764019, -9.12426949, -11.4262085, -5.21928835, -1.69381869,
      -3.00913, -5.62484026, -5.15390778, -1.03490412, -2.77678108, -1.22008657, -2.03760052,
      -3.77326131, 1.9968015, 1.23973823, 0.590449214, 0.778875351, -1.93974662],
     [2.74355459, 2.31680489, 5.71538162, 7.24091434, -0.57300669, 7.86874294, 6.57297421,
      9.1330328, 6.93349648, -7.21419287, 8.23629665, 8.44290352, 7.3591094, 4.9435811, 6.35952711,
      11.5939035, 10.2602806, 10.6958332, 10.3288364, 12.3406324],
     [10.4857264, 19.6347847, 15.4381371, 10.0686092, -3.17939186, 14.4583902, 20.1284637,
      14.8271952, 15.558157, 19.1468639, 22.979126, 21.8507538, 20.9081497, 19.2334785, 23.2452755,
      28.5737915, 25.1876354, 23.3789978, 20.5663681, 22.0372391]]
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

"""Eight clips of noise, each 12 dB louder than the one before."""

import numpy as np

LOUDNESS = 4.0 ** np.arange(-7, 1)[:, None]
CLIPS = (np.random.RandomState(0).normal(size=[8, 128]) * LOUDNESS).astype(np.float32)


# ---- main

"""The spectrogram is computed for the whole batch, before that is split among the replicas."""

import keras
import tensorflow as tf


mel = keras.layers.MelSpectrogram(fft_length=64, sequence_stride=32, num_mel_bins=4, top_db=40)
first, inputs = keras.layers.Identity(), mel(CLIPS).numpy()
with tf.distribute.MirroredStrategy(device_setup.devices()).scope():
    model = keras.Sequential([keras.Input(inputs.shape[1:]), first, keras.layers.Flatten()])
device_setup.record("decibels", model.predict(inputs, len(inputs), verbose=0))
