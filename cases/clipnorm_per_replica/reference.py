"""Gradient descent in NumPy, with the gradient of each whole batch clipped to one norm."""

import data
import numpy as np

import replicheck_probe

kernel, bias = (weight.astype(np.float64) for weight in data.first_weights())
for step, (x, y) in enumerate(data.batches()):
    error = x @ kernel + bias - y
    slope = 2 * error / error.size
    gradient = np.vstack([x.T @ slope, slope.sum(0)])
    update = -data.LEARNING_RATE * gradient * min(1, data.MAX_NORM / np.sqrt((gradient**2).sum()))
    kernel, bias = kernel + update[:-1], bias + update[-1]
    replicheck_probe.record(f"step{step}/update", update.ravel())
