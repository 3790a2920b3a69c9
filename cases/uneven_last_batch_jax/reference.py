"""The layer's outputs, in NumPy."""

import data

import replicheck_probe

replicheck_probe.record("outputs", data.INPUTS @ data.KERNEL + data.BIAS)
