"""The dense layer's outputs, in NumPy."""

from data import KERNEL, X

import replicheck_probe

replicheck_probe.record("outputs", X @ KERNEL)
