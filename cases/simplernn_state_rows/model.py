"""A SimpleRNN whose state is a model input, fed in batches of one row a device."""

from typing import Any, Iterator, List

import numpy as np
from keras import backend as K
from keras.layers import Input
from keras.models import Model
from keras.utils import multi_gpu_model

import replicheck_probe

ROWS = 4
LENGTH = 4
FEATURES = 2
UNITS = 3
STEPS = 3
LEARNING_RATE = 0.5


def recurrent_model(rnn_class: Any) -> Any:
    sequence = Input((LENGTH, FEATURES))
    state = Input((UNITS,))
    rnn = rnn_class(UNITS, return_sequences=True, name="rnn")
    model = Model([sequence, state], rnn(sequence, initial_state=state))

    random = np.random.RandomState(0)
    model.set_weights([random.normal(0, 0.5, K.int_shape(weight)) for weight in model.weights])
    return model


def parallel(model: Any) -> Any:
    count = replicheck_probe.device_count()
    return multi_gpu_model(model, gpus=count) if count > 1 else model  # it refuses gpus=1


def batches(step: int) -> Iterator[List[Any]]:
    """A step's sequences, states and targets: the same rows, whatever the device count."""
    random = np.random.RandomState(100 + step)
    shapes = [(LENGTH, FEATURES), (UNITS,), (LENGTH, UNITS)]
    arrays = [random.uniform(-1, 1, (ROWS, *shape)) for shape in shapes]
    size = replicheck_probe.device_count()
    for start in range(0, ROWS, size):
        yield [array[start : start + size] for array in arrays]


def train(model: Any) -> None:
    """Plain SGD on the mean gradient of a step's batches."""
    model.compile("sgd", "mean_squared_error")
    weights = model.trainable_weights
    loss_and_gradients = K.function(
        model.inputs + model.targets + model.sample_weights,
        [model.total_loss, *K.gradients(model.total_loss, weights)],
    )
    for step in range(STEPS):
        results = [loss_and_gradients([*batch, np.ones(len(batch[0]))]) for batch in batches(step)]
        loss, *gradients = [np.mean(values, axis=0) for values in zip(*results)]
        replicheck_probe.record(f"step{step}/loss", loss)
        updated = []
        for weight, value, gradient in zip(weights, K.batch_get_value(weights), gradients):
            replicheck_probe.record(f"step{step}/gradient/{weight.op.name}", gradient)
            updated.append((weight, value - LEARNING_RATE * gradient))
        K.batch_set_value(updated)


def predict(model: Any) -> None:
    outputs = [model.predict_on_batch([sequence, state]) for sequence, state, _ in batches(STEPS)]
    replicheck_probe.record("prediction", np.concatenate(outputs))
