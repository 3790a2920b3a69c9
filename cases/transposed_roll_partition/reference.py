"""The stencil as a NumPy matrix, whose transpose and gradient are matrix products."""

import numpy as np
from data import FIELD

import replicheck_probe

identity = np.eye(len(FIELD))
matrix = np.roll(identity, 1, axis=0) + 3 * np.roll(identity, -1, axis=0)
transposed = matrix.T @ FIELD
replicheck_probe.record("stencil", matrix @ FIELD)
replicheck_probe.record("energy", transposed @ transposed)
replicheck_probe.record("gradient", 2 * matrix @ transposed)
