"""The inputs are padded until the devices can share the last batch."""

import numpy as np
from data import BATCH, INPUTS
from model import build

import replicheck_probe

padded = np.pad(INPUTS, [(0, -len(INPUTS) % replicheck_probe.device_count()), (0, 0)])
outputs = build().predict(padded, BATCH, verbose=0)[: len(INPUTS)]
replicheck_probe.record("outputs", outputs)
