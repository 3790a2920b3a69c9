"""A two-scale detector whose loss is a layer, with its synthetic data and its training loop."""

import os
import tempfile
from typing import Any, Callable, List

import numpy as np
from keras import backend as K
from keras.layers import Conv2D, Input, Lambda
from keras.models import Model
from keras.utils import multi_gpu_model

import replicheck_probe

BATCH = 8  # 3 devices get 2, 2 and 4 images
SIZE = 16
GRIDS = (2, 4)
ANCHORS = np.array([[[0.5, 0.8], [0.8, 0.5]], [[0.2, 0.3], [0.3, 0.2]]])  # scale, anchor, (w, h)
ANCHORS_A_SCALE = 2
CLASSES = 3
FIELDS = 5 + CLASSES  # x, y, w, h, objectness, classes
STEPS = 3
LEARNING_RATE = 0.01


def detector() -> Any:
    image = Input((SIZE, SIZE, 3))
    fine = Conv2D(8, 4, strides=4, activation="tanh", name="fine")(image)
    coarse = Conv2D(8, 2, strides=2, activation="tanh", name="coarse")(fine)
    channels = ANCHORS_A_SCALE * FIELDS
    heads = [
        Conv2D(channels, 1, name="coarse_head")(coarse),
        Conv2D(channels, 1, name="fine_head")(fine),
    ]
    body = Model(image, heads)

    random = np.random.RandomState(0)
    body.set_weights([random.normal(0, 0.2, K.int_shape(weight)) for weight in body.weights])
    return body


def image_losses(tensors: List[Any]) -> Any:
    """One loss an image, from the heads' outputs followed by the ground truth of each scale."""
    total = 0
    for head, truth in zip(tensors[: len(GRIDS)], tensors[len(GRIDS) :]):
        raw = K.reshape(head, K.shape(truth))
        entropy = K.binary_crossentropy(truth, raw, from_logits=True)
        centre = K.sum(entropy[..., :2], axis=-1)
        extent = 0.5 * K.sum(K.square(raw - truth)[..., 2:4], axis=-1)
        objectness = entropy[..., 4]
        classes = K.sum(entropy[..., 5:], axis=-1)
        total += K.sum(objectness + truth[..., 4] * (centre + extent + classes), axis=[1, 2, 3])
    return total


def with_loss_layer(body: Any, yolo_loss: Callable[[List[Any]], Any]) -> Any:
    truths = [Input((grid, grid, ANCHORS_A_SCALE, FIELDS)) for grid in GRIDS]
    loss = Lambda(yolo_loss, output_shape=(1,), name="yolo_loss")(body.outputs + truths)
    return Model(body.inputs + truths, loss)


def parallel(model: Any) -> Any:
    count = replicheck_probe.device_count()
    return multi_gpu_model(model, gpus=count) if count > 1 else model  # it refuses gpus=1


def batch(step: int) -> List[Any]:
    """Noise images with one box at each scale, encoded against its grid cell and its anchor."""
    random = np.random.RandomState(100 + step)
    arrays = [random.uniform(-1, 1, (BATCH, SIZE, SIZE, 3))]
    for grid, anchors in zip(GRIDS, ANCHORS):
        truth = np.zeros((BATCH, grid, grid, ANCHORS_A_SCALE, FIELDS))
        for image in truth:
            cell, offset = np.divmod(random.uniform(0, grid, 2), 1)
            extents = np.log(random.uniform(0.5, 1.5, 2) / grid / anchors)
            anchor = np.abs(extents).sum(axis=1).argmin()
            label = np.eye(CLASSES)[random.randint(CLASSES)]
            image[int(cell[1]), int(cell[0]), anchor] = [*offset, *extents[anchor], 1, *label]
        arrays.append(truth)
    return arrays


def train(model: Any, loss: Callable[[Any, Any], Any]) -> None:
    """Plain SGD, applied only once a step's gradients have all been fetched."""
    model.compile("sgd", loss)
    weights = sorted(model.trainable_weights, key=lambda weight: weight.name)
    placeholders = model.inputs + model.sample_weights
    fetches = [model.total_loss, *K.gradients(model.total_loss, weights)]
    for step in range(STEPS):
        feed = dict(zip(placeholders, [*batch(step), np.ones(BATCH)]))
        total, *gradients = K.get_session().run(fetches, feed)
        replicheck_probe.record(f"step{step}/loss", total)
        updated = []
        for weight, value, gradient in zip(weights, K.batch_get_value(weights), gradients):
            replicheck_probe.record(f"step{step}/gradient/{weight.op.name}", gradient)
            updated.append((weight, value - LEARNING_RATE * gradient))
        K.batch_set_value(updated)


def save_and_deploy(model: Any) -> None:
    """Load the model's checkpoint into a new one-device detector, as inference does."""
    deployed = detector()
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "trained.h5")
        model.save_weights(path)
        deployed.load_weights(path)
    for layer in deployed.layers:
        weights = dict(zip(("kernel", "bias"), layer.get_weights()))
        replicheck_probe.record(f"deployed/{layer.name}", weights)
