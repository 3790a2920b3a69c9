"""Each model's gradient of the mean squared output, at weights of one; in NumPy."""

from data import WIDTHS, X

import replicheck_probe

for width in WIDTHS:
    x = X[:, :width].astype(float)
    replicheck_probe.record(f"width{width}/gradient", 2 * x.sum(axis=1) @ x / len(x))
