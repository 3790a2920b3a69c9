"""Wrong fix: parallelise the body alone, which trains well but nests the saved layers."""

from typing import Any, List

from keras import backend as K
from model import detector, image_losses, parallel, save_and_deploy, train, with_loss_layer


def yolo_loss(tensors: List[Any]) -> Any:
    return K.mean(image_losses(tensors))


model = with_loss_layer(parallel(detector()), yolo_loss)
train(model, loss=lambda y_true, y_pred: y_pred)
save_and_deploy(model)
