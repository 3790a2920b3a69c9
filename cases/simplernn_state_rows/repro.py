"""A one-row shard broadcasts against the whole state, so the loss gets too many rows."""

from keras.layers import SimpleRNN
from model import parallel, predict, recurrent_model, train

model = parallel(recurrent_model(SimpleRNN))
train(model)
predict(model)
