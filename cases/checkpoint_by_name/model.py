"""A small network, trained under multi_gpu_model and then loaded by name into a new one."""

from typing import Any

import numpy as np
from keras import backend as K
from keras.layers import Activation, Dense, Input
from keras.models import Model
from keras.optimizers import SGD
from keras.utils import multi_gpu_model

import replicheck_probe

CHECKPOINT = "trained.h5"


def network() -> Any:
    features = Input((4,))
    hidden = Dense(6, activation="tanh", name="body")(features)
    model = Model(features, Activation("tanh", name="output")(Dense(2, name="head")(hidden)))
    random = np.random.RandomState(0)
    model.set_weights([random.normal(0, 0.5, K.int_shape(weight)) for weight in model.weights])
    return model


def parallel(model: Any) -> Any:
    count = replicheck_probe.device_count()
    return multi_gpu_model(model, gpus=count) if count > 1 else model  # it refuses gpus=1


def train(model: Any) -> None:
    """Fetches the gradients apart from the update, which would race with them in one run."""
    model.compile(SGD(), "mse")
    weights = model.trainable_weights
    gradients = K.gradients(model.total_loss, weights)
    random = np.random.RandomState(1)
    for step in range(3):
        batch = [random.normal(size=(8, 4)), random.normal(size=(8, 2)), np.ones(8)]
        feed = dict(zip(model.inputs + model.targets + model.sample_weights, batch))
        for weight, gradient in zip(weights, K.get_session().run(gradients, feed)):
            replicheck_probe.record(f"gradient/step{step}/{weight.op.name}", gradient)
            K.set_value(weight, K.get_value(weight) - 0.5 * gradient)


def deploy() -> None:
    """Record how far the checkpoint moves a new network's weights."""
    model = network()
    before = model.get_weights()
    model.load_weights(CHECKPOINT, by_name=True)
    for i, (old, new) in enumerate(zip(before, model.get_weights())):
        replicheck_probe.record(f"loaded/{i}", new - old)
