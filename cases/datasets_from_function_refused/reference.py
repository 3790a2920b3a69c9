"""Two steps of gradient descent on the mean squared error, in NumPy."""

import numpy as np
from data import KERNEL, X, Y

import replicheck_probe

kernel = KERNEL.astype(np.float64)
for x, y in zip(np.split(X, 2), np.split(Y, 2)):
    kernel = kernel - 0.1 * 2 * x.T @ (x @ kernel - y) / y.size
replicheck_probe.record("update", kernel - KERNEL)
