"""multi_gpu_model around a decoder with an initial state. `fixed` takes it from the inputs."""

import sys

import numpy as np
from keras import layers, models, utils

GPUS = int(sys.argv[1])


class Decoder(layers.GRU):
    def call(self, inputs, mask=None, training=None, initial_state=None):
        if "fixed" in sys.argv and isinstance(inputs, list):
            inputs, initial_state = inputs[0], inputs[1:]
        return super().call(inputs, mask=mask, training=training, initial_state=initial_state)


source, prefix = layers.Input([None, 3]), layers.Input([None, 3])
decoded = Decoder(10, return_sequences=True)(prefix, initial_state=[layers.GRU(10)(source)])
model = models.Model([source, prefix], layers.Dense(3)(decoded))
if GPUS > 1:
    model = utils.multi_gpu_model(model, GPUS)
model.compile("sgd", "mse")
words = np.random.RandomState(0).normal(size=[48, 5, 3])
model.fit([words, words[:, :-1]], words[:, 1:], 8, epochs=2, verbose=2)
