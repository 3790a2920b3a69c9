"""A cell of a sweep: many small programs, run in a child that an abort or a hang may end."""

import importlib
import json
import os
import pickle
import signal
import subprocess
import sys
from typing import Any, Dict, Iterator, List, Tuple

import numpy as np

from replicheck_probe._frameworks.adapter import OnFound
from replicheck_probe._runner.cell import Cell, Workload
from replicheck_probe._sweep import worker
from replicheck_probe._system.forked import exit_status
from replicheck_probe._system.ports import reserve_address

_KEPT_OUTPUT = 8000


class SweepWorkload(Workload):
    """Starts one worker after another, until every task of the request has had its turn.

    This process never starts the framework's devices, so each fork of it is a fresh process. The
    values of run R of task T are stored as `T/R/NAME`, and all else as JSON in `answer`.
    """

    def __init__(self, cell: Cell) -> None:
        super().__init__(cell)
        self._job = cell.request["sweep"]
        self._answer: Dict[str, Any] = {"runs": {}}
        self._fields: Dict[str, Any] = {"devices_used": []}

    def set_up(self, seed: int, on_found: OnFound) -> None:
        self._on_found = on_found
        request = self.cell.request
        # CUDA does not survive a fork, nor do macOS's own libraries.
        if not request["checks_devices"] and sys.platform == "linux" and not self._job["script"]:
            for name in request["framework"]["packages"]:
                importlib.import_module(name)

    def run_script(self) -> None:
        if self._job["script"]:
            self._run_stand_alone(self._job["script"])
        else:
            position = self._run_worker(0)
            while position < len(self._job["tasks"]):
                position = self._run_worker(position)
        text = json.dumps(self._answer).encode()
        self.cell.values.arrays["answer"] = np.frombuffer(text, np.uint8)

    def before_report(self) -> Dict[str, Any]:
        return self._fields

    def _run_worker(self, first: int) -> int:
        """Runs the tasks from `first` on, in one child for each rank. Returns the next to run."""
        status, output = self._first_to_end(first)
        begun, following = None, None
        for kind, content in _read(self.cell.host.path("messages0")):
            if kind == "begins":
                begun = content
            elif kind == "ran":
                self._keep(*content)
                begun = None
            elif kind == "versions":
                self._fields["versions"] = content
            elif kind == "listing":
                self._answer["listing"] = content
            elif kind == "leaves":
                following = content
        if begun:
            self._keep(begun[0], begun[1], _ending(status, _tail(output)), {})
            return int(begun[0]) + 1
        if following is None:
            raise RuntimeError(f"the worker failed outside any program:\n{_tail(output)}")
        return int(following)

    def _first_to_end(self, first: int) -> Tuple[int, str]:
        """Starts the workers, and ends all when one ends. Returns its status and its log's path."""
        path, outputs = self.cell.host.path, {}
        address = reserve_address() if self._job["ranks"] > 1 else ""
        for rank in range(self._job["ranks"]):
            place = worker.Place(rank, address, path(f"messages{rank}"), path(f"output{rank}"))
            pid = os.fork()
            if not pid:
                worker.work(self.cell.request, first, self._on_found, place)
            outputs[pid] = place.output
        ended, status = os.wait()
        while ended not in outputs:
            ended, status = os.wait()
        for pid in outputs.keys() - {ended}:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        return exit_status(status), outputs[ended]

    def _keep(self, task: int, run: str, ending: Dict[str, Any], values: Dict[str, Any]) -> None:
        self._answer["runs"].setdefault(task, {})[run] = ending
        for name, value in values.items():
            self.cell.values.arrays[f"{task}/{run}/{name}"] = value

    def _run_stand_alone(self, text: str) -> None:
        """Runs a finding's script as its user would: by itself, in a new interpreter."""
        script, output = self.cell.host.path("finding.py"), self.cell.host.path("output")
        with open(script, "w", encoding="utf-8") as file:
            file.write(text)
        with open(output, "wb") as log:
            status = subprocess.call([sys.executable, script], stdout=log, stderr=log)
        self._answer["script"] = {"status": status, "output": _tail(output)}


def _read(path: str) -> Iterator[Tuple[str, Any]]:
    """Yields what the worker wrote before it ended. A crash may have cut the last message short."""
    with open(path, "rb") as file:
        while True:
            try:
                yield pickle.load(file)
            except (EOFError, pickle.UnpicklingError):
                return


def _tail(path: str) -> str:
    """The output, without the middle if it is long. An abort's reason comes before its stacks."""
    with open(path, encoding="utf-8", errors="replace") as file:
        text = file.read()
    parts: List[str] = [text[:_KEPT_OUTPUT], text[_KEPT_OUTPUT:][-_KEPT_OUTPUT:]]
    return "".join(parts) if len(text) <= 2 * _KEPT_OUTPUT else "\n[...]\n".join(parts)


def _ending(status: int, output: str) -> Dict[str, Any]:
    """Describes a run that took its worker with it."""
    if status < 0:
        name = signal.Signals(-status).name
        return {
            "kind": "crashed",
            "signal": name,
            "message": f"was killed by {name}",
            "log": output,
        }
    if "Timeout (" in output:  # from faulthandler, which then exits
        return {"kind": "hung", "message": "did not end", "log": output}
    message = f"exited with status {status}"
    return {"kind": "crashed", "exit_status": status, "message": message, "log": output}
