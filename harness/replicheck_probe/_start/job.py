"""A cell of several processes: starts one probe for each rank, and answers the host for them all.

Each rank has an exchange folder of its own and an equal share of the devices. A rank that has
reported stays alive until all have, since its peers may still need the servers that it hosts.
"""

import os
import resource
import signal
import subprocess
import sys
import time
import zipfile
from typing import Any, Callable, Dict, Iterable, List, NoReturn, Optional, Tuple, Union

from replicheck_probe import _frameworks
from replicheck_probe._runner import imports
from replicheck_probe._start import parent
from replicheck_probe._system.exchange import Exchange, described
from replicheck_probe._system.forked import Forked
from replicheck_probe._system.ports import reserve_address

_POLL_SECONDS = 0.1  # any faster, and a blocked job would look busy to the host
_GRACE_SECONDS = 20.0  # for a rank to write its stack, or to start its devices after a failure

RunCell = Callable[[str], None]  # takes the cell's folder


class Rank(Exchange):
    """One process of a job, and its exchange folder. Creating it starts the process."""

    process: "Union[Forked, subprocess.Popen[bytes]]"

    def __init__(
        self,
        job: Exchange,
        request: Dict[str, Any],
        forked: Optional[RunCell],
        shared: Iterable[str],
    ) -> None:
        """It is forked to call `forked`, if that is given. It sees the job's files in `shared`."""
        number, share = request["rank"], request["devices"] // request["processes"]
        super().__init__(job.path(f"rank{number}"))
        self.name = f"rank{number}"
        self._first_device = number * share
        os.mkdir(self.folder)
        for name in filter(job.has, shared):
            os.symlink(job.path(name), self.path(name))
        self.write("request.json", request)
        cards = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[self._first_device :][:share]
        if forked:
            self.process = Forked(lambda: self._run(forked))
        else:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "replicheck_probe", self.folder],
                env=dict(os.environ, CUDA_VISIBLE_DEVICES=",".join(cards)),
            )

    def _run(self, run_cell: RunCell) -> None:
        signal.signal(signal.SIGUSR1, signal.SIG_DFL)
        run_cell(self.folder)

    @property
    def report(self) -> Optional[Dict[str, Any]]:
        return self.read("report.json") if self.has("report.json") else None

    @property
    def has_failed(self) -> bool:
        report = self.report
        return self.process.poll() is not None or bool(report and report["kind"] != "returned")

    @property
    def has_written_stack(self) -> bool:
        """Whether the dump of the stacks is complete.

        The main thread comes last, and ends on its outermost frame or on an ellipsis.
        """
        with open(self.path("stack.txt"), "rb") as stack:
            return stack.read().endswith((b" in _run_module_as_main\n", b"  ...\n"))

    def job_wide_names(self, devices: Iterable[str]) -> List[str]:
        """Renumbers this rank's devices as the whole job counts them."""
        parts = (device.partition(":") for device in devices)
        return [f"{kind}:{self._first_device + int(i)}" for kind, _, i in parts if i.isdecimal()]


class Job:
    """Starts the ranks, waits for them, and writes one report for the whole cell."""

    shared_files: Tuple[str, ...] = ("lifeline", imports.FILE)

    def __init__(
        self, exchange: Exchange, request: Dict[str, Any], forked: Optional[RunCell]
    ) -> None:
        """With `forked`, the ranks are forks of this process that call it."""
        self._forked = forked
        self._host = exchange
        self._request = request
        self._ranks: List[Rank] = []

    def run(self) -> NoReturn:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGUSR1, self._write_stacks)
        self._write_stacks()
        if not self._forked:
            self._host.end_with_host()
        try:
            self._start()
            if self._forked:
                self._host.end_with_host()  # it starts a thread, and so comes after the forks
            self._host.write("report.json", self._wait_for_ranks())
        except Exception as error:
            self._host.write("report.json", dict(described(error), kind="error"))
        self._kill()
        os._exit(0)

    def _start(self) -> None:
        request = self._request
        if request["checks_devices"] and request["framework"]:
            # The check starts the devices, and a rank has to join its peers before that.
            kind, count = request["device_kind"], request["devices"]
            _frameworks.load(request["framework"], kind, count, 0, _ignore).check_devices()
        addresses = [reserve_address() for _ in range(request["processes"] + 1)]
        for rank in range(request["processes"]):
            place = {"rank": rank, "coordinator": addresses[0], "workers": addresses[1:]}
            own = dict(request, **place)
            self._ranks.append(Rank(self._host, own, self._forked, self.shared_files))

    def _wait_for_ranks(self) -> Dict[str, Any]:
        while True:
            time.sleep(_POLL_SECONDS)
            reports = [rank.report for rank in self._ranks]
            failed = [rank for rank in self._ranks if rank.has_failed]
            self._forward_progress()
            if failed:
                return self._failure(failed[0])
            if all(reports):
                return self._success()

    def _forward_progress(self) -> None:
        """Writes started.json and devices.json for the host, once every rank has its own."""
        if not self._host.has("started.json") and self._all_have("started.json"):
            self._host.write("started.json", self._ranks[0].read("started.json"))
        if not self._host.has("devices.json") and self._all_have("devices.json"):
            found = []
            for rank in self._ranks:
                found += rank.job_wide_names(rank.read("devices.json")["devices_found"])
            self._host.write("devices.json", {"devices_found": found})

    def _all_have(self, name: str) -> bool:
        return all(rank.has(name) for rank in self._ranks)

    def _failure(self, rank: Rank) -> Dict[str, Any]:
        """Returns the failed rank's report. If it has none, ends this process as it ended."""
        print(f"[replicheck: {rank.name} was the first to fail]", file=sys.stderr, flush=True)
        report = rank.report
        if rank.has("started.json"):
            awaited = "devices.json" if rank.has("devices.json") else "started.json"
            until = time.monotonic() + _GRACE_SECONDS
            while time.monotonic() < until and not all(
                other.has(awaited) or other.has_failed for other in self._ranks
            ):
                time.sleep(_POLL_SECONDS)
            self._forward_progress()
        if report and report["kind"] != "returned":
            return dict(report, **self._combined_fields())
        status = rank.process.returncode or 0
        self._kill()
        parent.end_with(status)

    def _success(self) -> Dict[str, Any]:
        """Merges the ranks' values into one file, and returns the job's report."""
        with zipfile.ZipFile(self._host.path("values.npz"), "w") as together:
            for rank in self._ranks:
                with zipfile.ZipFile(rank.path("values.npz")) as values:
                    for name in values.namelist():
                        together.writestr(f"{rank.name}/{name}", values.read(name))
        return dict(self._ranks[0].read("report.json"), **self._combined_fields())

    def _combined_fields(self) -> Dict[str, Any]:
        used = []
        for rank in self._ranks:
            report = rank.report or {}
            used += rank.job_wide_names(report.get("devices_used", ()))
        return {"devices_used": used}

    def _write_stacks(self, *_: Any) -> None:
        """Collects the stacks of the ranks that have not ended, with the lowest rank last.

        The host judges a hang by the last stack in the file.
        """
        waiting = [r for r in reversed(self._ranks) if r.has("stack.txt") and not r.report]
        for rank in waiting:
            rank.process.send_signal(signal.SIGUSR1)
        until = time.monotonic() + _GRACE_SECONDS
        while time.monotonic() < until and not all(rank.has_written_stack for rank in waiting):
            time.sleep(_POLL_SECONDS)
        with open(self._host.path("stack.txt"), "ab") as together:
            for rank in waiting:
                with open(rank.path("stack.txt"), "rb") as stack:
                    together.write(f"{rank.name}:\n".encode() + stack.read())

    def _kill(self) -> None:
        for rank in self._ranks:
            rank.process.kill()


def _ignore(found: List[str]) -> None:
    pass
