"""Train on one device and predict on all: with no target to clash with, the extra rows pass."""

from keras.layers import SimpleRNN
from model import parallel, predict, recurrent_model, train

model = recurrent_model(SimpleRNN)
train(model)
predict(parallel(model))
