"""The mean squared error of the whole batch, and its gradient, in NumPy."""

from data import WEIGHTS, X, Y

import replicheck_probe

errors = X.astype(float) @ WEIGHTS - Y
replicheck_probe.record("loss", (errors**2).mean())
for name in ("first_device", "mean_of_devices"):
    replicheck_probe.record(f"gradient/{name}", 2 * errors @ X / len(X))
