"""Eight clips of noise, each 12 dB louder than the one before."""

import numpy as np

LOUDNESS = 4.0 ** np.arange(-7, 1)[:, None]
CLIPS = (np.random.RandomState(0).normal(size=[8, 128]) * LOUDNESS).astype(np.float32)
