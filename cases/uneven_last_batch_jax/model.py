"""One dense layer under DataParallel."""

from typing import Any

import data
import keras


def build() -> Any:
    keras.distribution.set_distribution(keras.distribution.DataParallel())
    model = keras.Sequential([keras.Input([data.FEATURES]), keras.layers.Dense(data.OUTPUTS)])
    model.set_weights([data.KERNEL, data.BIAS])
    return model
