"""One step on the mean squared error over all the tokens of the batch, in NumPy."""

import numpy as np
from data import LEARNING_RATE, TABLE, TARGETS, TOKENS

import replicheck_probe

is_token = TOKENS != 0
error = (TABLE[TOKENS] - TARGETS)[is_token]
gradient = np.zeros(TABLE.shape)
np.add.at(gradient, TOKENS[is_token], 2 * error / error.size)
replicheck_probe.record("update", -LEARNING_RATE * gradient)
