"""Starts what a request describes: a cell of one process, or a job with one for each rank."""

import functools
from typing import NoReturn

from replicheck_probe._check.workload import ScriptWorkload
from replicheck_probe._runner import state
from replicheck_probe._runner.case import CaseWorkload
from replicheck_probe._runner.cell import Cell
from replicheck_probe._start.job import Job
from replicheck_probe._start.script_job import ScriptJob
from replicheck_probe._sweep.workload import SweepWorkload
from replicheck_probe._system.exchange import Exchange


def run(folder: str, may_fork: bool) -> NoReturn:
    exchange = Exchange(folder)
    request = exchange.read("request.json")
    if request["processes"] and "rank" not in request:
        forked = functools.partial(run, may_fork=False) if may_fork else None
        (ScriptJob if request["check"] else Job)(exchange, request, forked).run()
    kind = ScriptWorkload if request["check"] else CaseWorkload
    state.cell = Cell(exchange, request, SweepWorkload if "sweep" in request else kind)
    state.cell.run()
