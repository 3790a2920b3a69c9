"""The mean squared error of each batch, in NumPy."""

from data import BATCH, ERRORS

import replicheck_probe

for step, errors in enumerate(ERRORS.reshape(-1, BATCH)):
    replicheck_probe.record(f"step{step}/loss", (errors**2).mean())
