"""A character-level LSTM encoder-decoder that learns to reverse a string, and its training loop."""

from typing import Any, List, Tuple

import numpy as np
from keras import backend as K
from keras.layers import LSTM, Dense, Input
from keras.models import Model
from keras.utils import multi_gpu_model

import replicheck_probe

BATCH = 32
LATENT = 128
LENGTH = 5
TOKENS = 12  # token 0 starts the decoder
STEPS = 3
LEARNING_RATE = 0.5


def encoder_decoder(decoder_class: Any) -> Any:
    # The default hard_sigmoid takes many more ops, and building the graph is most of a cell's time.
    options = {"return_state": True, "recurrent_activation": "sigmoid"}
    options.update(kernel_initializer="zeros", recurrent_initializer="zeros")  # they are set below

    source = Input((None, TOKENS))
    _, hidden, cell = LSTM(LATENT, name="encoder", implementation=2, **options)(source)

    prefix = Input((None, TOKENS))
    decoder = decoder_class(LATENT, return_sequences=True, name="decoder", **options)
    decoded, _, _ = decoder(prefix, initial_state=[hidden, cell])
    model = Model([source, prefix], Dense(TOKENS, activation="softmax", name="token")(decoded))

    random = np.random.RandomState(0)
    model.set_weights([random.normal(0, 0.1, K.int_shape(weight)) for weight in model.weights])
    return model


def parallel(model: Any) -> Any:
    count = replicheck_probe.device_count()
    return multi_gpu_model(model, gpus=count) if count > 1 else model  # it refuses gpus=1


def batch(step: int) -> Tuple[List[Any], Any]:
    source = np.random.RandomState(100 + step).randint(1, TOKENS, (BATCH, LENGTH))
    target = source[:, ::-1]
    prefix = np.zeros_like(target)
    prefix[:, 1:] = target[:, :-1]
    one_hot = np.eye(TOKENS)
    return [one_hot[source], one_hot[prefix]], one_hot[target]


def train(model: Any) -> None:
    """Plain SGD, applied only once a step's gradients have all been fetched."""
    model.compile("sgd", "categorical_crossentropy")
    weights = model.trainable_weights
    placeholders = model.inputs + model.targets + model.sample_weights
    fetches = [model.total_loss, *K.gradients(model.total_loss, weights)]
    for step in range(STEPS):
        inputs, target = batch(step)
        feed = dict(zip(placeholders, [*inputs, target, np.ones(BATCH)]))
        loss, *gradients = K.get_session().run(fetches, feed)
        replicheck_probe.record(f"step{step}/loss", loss)
        updated = []
        for weight, value, gradient in zip(weights, K.batch_get_value(weights), gradients):
            replicheck_probe.record(f"step{step}/gradient/{weight.op.name}", gradient)
            updated.append((weight, value - LEARNING_RATE * gradient))
        K.batch_set_value(updated)
