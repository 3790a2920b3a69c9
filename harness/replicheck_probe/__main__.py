"""`python -m replicheck_probe FOLDER` runs the cell that FOLDER/request.json describes."""

import sys

from replicheck_probe._start import parent
from replicheck_probe._system.exchange import Exchange

exchange = Exchange(sys.argv[1])
if "rank" not in exchange.read("request.json"):  # a rank needs no parent: its job has one
    parent.fork(exchange)

from replicheck_probe._start.multiprocess import run  # noqa: E402 (the parent needs no NumPy)

run(exchange.folder, may_fork=False)
