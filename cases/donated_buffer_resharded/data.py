"""The running total of each of eight examples' errors, and their errors in this step."""

import numpy as np

TOTALS, ERRORS = np.random.RandomState(0).uniform(size=[2, 8]).astype(np.float32)
