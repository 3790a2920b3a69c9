"""The first 8 of the 32 examples are validated once, and the others are trained on once."""

import numpy as np

import replicheck_probe

is_held_out = np.arange(32) < 8
replicheck_probe.record("validation", is_held_out.astype(np.float32))
replicheck_probe.record("training", (~is_held_out).astype(np.float32))
