"""The same RNN, step by step in NumPy."""

import numpy as np
from data import CHUNKS, WEIGHTS

import replicheck_probe

kernel, recurrent, bias = WEIGHTS
state = np.zeros([CHUNKS.shape[1], 3])
for number, chunk in enumerate(CHUNKS):
    for step in chunk.transpose(1, 0, 2):
        state = np.tanh(step @ kernel + state @ recurrent + bias)
    replicheck_probe.record(f"chunk{number}/state", state)
