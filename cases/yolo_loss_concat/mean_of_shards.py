"""Wrong fix: average the shards' mean losses, which is right only for shards of one size."""

from typing import Any, List

from keras import backend as K
from model import detector, image_losses, parallel, save_and_deploy, train, with_loss_layer


def yolo_loss(tensors: List[Any]) -> Any:
    return K.expand_dims(K.mean(image_losses(tensors)), 0)


model = with_loss_layer(detector(), yolo_loss)
train(parallel(model), loss=lambda y_true, y_pred: K.mean(y_pred))
save_and_deploy(model)
