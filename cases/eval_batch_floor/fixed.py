"""Batches go on until the examples end; the last is padded, and the padding is dropped."""

import numpy as np
from model import EVAL_BATCH, EXAMPLES, report, scores

import replicheck_probe

devices = replicheck_probe.device_count()
batch = EVAL_BATCH // devices * devices
found = []
for start in range(0, EXAMPLES, batch):
    found += scores(np.arange(start, start + batch) % EXAMPLES)
report(found[:EXAMPLES])
