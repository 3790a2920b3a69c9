"""One dense layer with known weights."""

from typing import Any

import keras
from data import KERNEL


def build() -> Any:
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(2, use_bias=False)])
    model.set_weights([KERNEL])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    return model
