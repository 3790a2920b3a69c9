"""The mean squared error of each batch, in NumPy."""

import numpy as np
from data import BATCH, ERRORS

import replicheck_probe

for step, errors in enumerate(np.split(ERRORS, [BATCH])):
    replicheck_probe.record(f"step{step}/loss", (errors**2).mean())
