"""The batch is rounded down to the devices, and the number of batches is not made up for it."""

import numpy as np
from model import EVAL_BATCH, EXAMPLES, report, scores

import replicheck_probe

devices = replicheck_probe.device_count()
batch = EVAL_BATCH // devices * devices
found = []
for step in range(EXAMPLES // EVAL_BATCH):
    found += scores(np.arange(step * batch, (step + 1) * batch))
report(found)
