"""Each replica's decoder gets its shard of the tokens, but the state of the whole batch."""

from keras.layers import LSTM
from model import encoder_decoder, parallel, train

train(parallel(encoder_decoder(LSTM)))
