"""Gradient descent on the whole batch, with the gradient worked out in NumPy."""

import numpy as np
from data import INPUTS, LEARNING_RATE, STEPS, TARGETS, WEIGHTS

import replicheck_probe

weights = WEIGHTS.astype(np.float64)
for step in range(STEPS):
    errors = INPUTS @ weights - TARGETS
    gradient = 2 * errors @ INPUTS / len(errors)
    replicheck_probe.record(f"step{step}", {"loss": (errors**2).mean(), "gradient": gradient})
    weights = weights - LEARNING_RATE * gradient
