"""Runs cells through nox, and works out the floor from the CPU clocks of their processes."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replicheck.execute.environment import CellSettings, environment
from replicheck.execute.runtimes.base import write_request
from replicheck.execute.supervise import scratch_folder
from replicheck.gpus.leases import Lease
from replicheck.model.cell import Cell
from replicheck.provision.prefix import prefix_of
from replicheck.support import paths
from replicheck.support.grouping import grouped

TOOLS = Path(sys.executable).parent


@dataclass(frozen=True)
class PeerRun:
    seconds: float
    script_cpu: float
    import_cpu: float  # the quickest start of each stack and back end
    kinds: dict[str, str | None]  # None for a cell that hung or crashed


def run_peer(cells: Sequence[Cell], jobs: int, environments: Path) -> PeerRun:
    """Runs the cells under nox, `jobs` at once, with its environments in that folder."""
    with scratch_folder() as scratch:
        (scratch / "probe").mkdir()
        (scratch / "probe" / paths.PROBE.name).symlink_to(paths.PROBE)
        stacks = {
            name: {
                "python": str(_python(own[0])),
                "cells": [_prepare_scratch(c, scratch) for c in own],
            }
            for name, own in grouped(cells, lambda cell: cell.stack.name).items()
        }
        (scratch / "plan.json").write_text(json.dumps({"jobs": jobs, "stacks": stacks}))
        noxfile = Path(__file__).with_name("noxfile.py")
        variables = {"PEER_PLAN": str(scratch / "plan.json"), "UV": str(TOOLS / "uv")}
        began = time.perf_counter()
        done = subprocess.run(
            [TOOLS / "nox", "-f", noxfile, "--envdir", environments],
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        seconds = time.perf_counter() - began
        if done.returncode:
            sys.exit(f"nox failed:\n{done.stderr}")
        return _measured(cells, scratch, seconds)


def _python(cell: Cell) -> Path:
    return prefix_of(cell.stack) / "bin/python"


def _prepare_scratch(cell: Cell, scratch: Path) -> dict[str, object]:
    folder = scratch / cell.id
    for part in ("home", "tmp", "work"):
        (folder / part).mkdir(parents=True)
    (folder / "lifeline").symlink_to(scratch / "lifeline")
    write_request(cell, CellSettings(), folder, cell.workload.folder)
    variables = environment(cell, Lease(), CellSettings(), _python(cell), folder, scratch / "probe")
    return {"folder": str(folder), "variables": variables, "deadline": cell.workload.deadline}


def _measured(cells: Sequence[Cell], scratch: Path, seconds: float) -> PeerRun:
    def read(*files: Path) -> dict[str, Any]:
        for file in files:
            if file.exists():
                return dict(json.loads(file.read_text()))
        return {}

    script_cpu = 0.0
    starts: dict[tuple[str, ...], list[float]] = {}
    for cell in cells:
        folder = scratch / cell.id
        processes = list(folder.glob("rank*")) if cell.ranks else [folder]
        for process in processes:
            start = read(process / "started.json")["cpu_clock"]
            # A rank that was killed at work has no clock, and counts for nothing.
            end = read(process / "report.json", process / "usage.json").get("cpu_clock", start)
            script_cpu += end - start
            if cell.uses_framework and (framework := cell.workload.framework):
                server = (cell.stack.name, *framework.packages)
                starts.setdefault(server, []).append(start)
    kinds = {cell.id: read(scratch / cell.id / "report.json").get("kind") for cell in cells}
    return PeerRun(seconds, script_cpu, sum(map(min, starts.values())), kinds)
