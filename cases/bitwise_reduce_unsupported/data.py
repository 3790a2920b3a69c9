"""Three words of flags for each of eight examples, with one bit set in each."""

import numpy as np

FLAGS = (1 << np.random.RandomState(0).randint(0, 12, [8, 3])).astype(np.int32)
