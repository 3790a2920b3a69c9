"""Values at four points on a ring."""

import numpy as np

FIELD = np.array([0.5, -1.25, 2.0, 3.5], np.float32)
