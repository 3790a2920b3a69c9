"""The resumed run reads the two batches that follow those of the first run."""

import numpy as np

import replicheck_probe

sums = np.arange(32.0).reshape(4, 8).sum(1)
replicheck_probe.record("first_run", sums[:2])
replicheck_probe.record("resumed_run", sums[2:])
