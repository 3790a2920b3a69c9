"""`python -m replicheck_probe FOLDER` runs the cell that FOLDER/request.json describes."""

import sys

from replicheck_probe._job import run

run(sys.argv[1], may_fork=False)
