"""multi_gpu_model around a model whose loss is a layer. `fixed` keeps a row for each image."""

import sys

import numpy as np
from keras import backend as K
from keras import layers, models, utils

GPUS = int(sys.argv[1])


def box_loss(tensors):
    each = K.sum(K.square(tensors[0] - tensors[1]), axis=1, keepdims=True)
    return each if "fixed" in sys.argv else K.mean(each)


image, truth = layers.Input([12]), layers.Input([4])
boxes = layers.Dense(4)(layers.Dense(8, activation="tanh")(image))
model = models.Model([image, truth], layers.Lambda(box_loss, (1,), name="box_loss")([boxes, truth]))
if GPUS > 1:
    model = utils.multi_gpu_model(model, GPUS)
model.compile("sgd", lambda _, loss: loss)
images = np.random.RandomState(0).normal(size=[64, 12])
history = model.fit([images, np.sin(images[:, :4])], np.zeros(64), 16, epochs=2, verbose=0)
print("loss", history.history["loss"][-1])
