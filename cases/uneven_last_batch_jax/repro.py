"""The last batch has one row, which the devices cannot share."""

from data import BATCH, INPUTS
from model import build

import replicheck_probe

outputs = build().predict(INPUTS, BATCH, verbose=0)
replicheck_probe.record("outputs", outputs)
