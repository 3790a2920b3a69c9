"""The same encoder and its gradients, by hand."""

import numpy as np
from data import FEATURES, LEARNING_RATE, SEQUENCES, STEPS, TARGETS, UNITS, first_weights

import replicheck_probe

kernel, bias = first_weights()
for step in range(STEPS):
    states, joined = [np.zeros((len(SEQUENCES), UNITS))], []
    for word in SEQUENCES.transpose(1, 0, 2):
        joined.append(np.concatenate([word, states[-1]], 1))
        states.append(np.tanh(joined[-1].dot(kernel) + bias))
    error = states[-1] - TARGETS
    back, of_kernel, of_bias = 2 * error / error.size, np.zeros_like(kernel), np.zeros_like(bias)
    for inputs, state in zip(joined[::-1], states[::-1]):
        back = back * (1 - state**2)
        of_kernel += inputs.T.dot(back)
        of_bias += back.sum(0)
        back = back.dot(kernel[FEATURES:].T)
    replicheck_probe.record(f"step{step}/loss", np.mean(error**2))
    replicheck_probe.record(f"step{step}/gradient", {"kernel": of_kernel, "bias": of_bias})
    kernel, bias = kernel - LEARNING_RATE * of_kernel, bias - LEARNING_RATE * of_bias
