"""Gradient descent on the mean squared error of each whole batch, in NumPy."""

import data
import numpy as np

import replicheck_probe

kernel, bias = (weight.astype(np.float64) for weight in data.first_weights())
for step, (x, y) in enumerate(data.batches()):
    error = x @ kernel + bias - y
    slope = 2 * error / error.size
    kernel_update = -data.LEARNING_RATE * x.T @ slope
    bias_update = -data.LEARNING_RATE * slope.sum(0)
    kernel, bias = kernel + kernel_update, bias + bias_update
    replicheck_probe.record(f"step{step}/update", np.append(kernel_update, bias_update))
