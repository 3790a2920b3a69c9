"""The loss layer returns a row for each image, and Keras averages the joined rows."""

from typing import Any, List

from keras import backend as K
from model import detector, image_losses, parallel, save_and_deploy, train, with_loss_layer


def yolo_loss(tensors: List[Any]) -> Any:
    return K.expand_dims(image_losses(tensors), 1)


model = with_loss_layer(detector(), yolo_loss)
train(parallel(model), loss=lambda y_true, y_pred: y_pred)
save_and_deploy(model)
