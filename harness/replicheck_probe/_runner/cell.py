"""Runs one script, and reports to the host what it did."""

import abc
import contextlib
import faulthandler
import gc
import os
import random
import resource
import signal
import sys
import threading
import time
import traceback
from typing import Any, Callable, Dict, List, NoReturn, Optional

import numpy as np

from replicheck_probe._frameworks.adapter import Adapter, OnFound
from replicheck_probe._frameworks.random_digest import RandomDigest
from replicheck_probe._hooks.errors import end_cell_with, own_code
from replicheck_probe._runner.shared_imports import FRAMEWORKS
from replicheck_probe._runner.threads import Threads
from replicheck_probe._runner.values import Refused, Values
from replicheck_probe._system.exchange import Exchange, described

SEED = 0
# At the default of 700, collecting takes up to a quarter of a short cell's time.
GC_THRESHOLD = 500000


class Workload(abc.ABC):
    """What a cell runs: a case (case.py), a user's script (`_check/`) or a sweep (`_sweep/`)."""

    def __init__(self, cell: "Cell") -> None:
        self.cell = cell
        self.adapter: Optional[Adapter] = None
        self.seed = SEED
        self.may_be_reference: bool = cell.request["is_reference"]

    @abc.abstractmethod
    def set_up(self, seed: int, on_found: OnFound) -> None:
        """Prepares the devices, and sets `adapter` unless the script uses no framework."""

    @abc.abstractmethod
    def run_script(self) -> Any:
        """Runs the script as `__main__`, and returns its globals."""

    def on_refused_value(self, error: Refused) -> NoReturn:
        """Raises or ends the cell, after `record` has refused a name or a value."""
        raise error.as_builtin from None

    def on_value(self, name: str) -> None:  # noqa: B027 (an optional hook)
        """Is told of each call of `record`."""

    def before_report(self) -> Dict[str, Any]:
        """Writes the workload's own files, and returns what to add to report.json."""
        return {}

    def after_report(self) -> None:  # noqa: B027 (an optional hook)
        """Does work that must not change the report, such as the devices that were used."""


class Cell:
    """One run of one script on a number of devices. It ends this process when it ends."""

    def __init__(
        self, exchange: Exchange, request: Dict[str, Any], workload: Callable[["Cell"], Workload]
    ) -> None:
        self.host = exchange
        self.request = request
        self._pid = os.getpid()
        self._ending = threading.RLock()  # a hook that fails while the cell ends, ends it again
        self.device_count: int = self.request["devices"]
        self.values = Values()
        self._random_digest: Optional[RandomDigest] = None
        self._workload = workload(self)
        end_cell_with(lambda error: self.end("error", error))

    @property
    def adapter(self) -> Optional[Adapter]:
        return self._workload.adapter

    def run(self) -> NoReturn:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        gc.set_threshold(GC_THRESHOLD)
        _use_batch_scheduling()
        faulthandler.enable()
        faulthandler.register(
            signal.SIGUSR1, os.open(self.host.path("stack.txt"), os.O_WRONLY | os.O_CREAT, 0o644)
        )
        self.host.end_with_host()
        threads = Threads()
        try:
            self._start_up()
        except BaseException as error:
            self.end("error", error)
        threads.on_error = lambda error: self.end("raised", error)
        versions = self.adapter.versions if self.adapter else None
        self.host.write("started.json", {"versions": versions, "cpu_clock": time.process_time()})
        try:
            # Kept, so that the adapter can find the arrays in the script's globals at the end.
            self._globals = self._workload.run_script()
        except SystemExit as error:
            if error.code not in (None, 0):
                self.end("raised", error)
        except BaseException as error:
            self.end("raised", error)
        threads.wait()
        self.end("returned")

    def record(self, name: str, value: Any) -> None:
        """Keeps a value for `replicheck_probe.record`, and notes the devices used so far."""
        try:
            self.values.add(name, value)
        except Refused as error:
            self._workload.on_refused_value(error)
        self._workload.on_value(name)
        if self.adapter:
            with own_code("looking at the devices"):
                self.adapter.update_used()

    def _start_up(self) -> None:
        def on_found(found: List[str]) -> None:
            self.host.write("devices.json", {"devices_found": found})

        self._workload.set_up(self._workload.seed, on_found)
        if self._workload.may_be_reference and self.adapter:
            self._random_digest = RandomDigest()
        random.seed(self._workload.seed)
        np.random.seed(self._workload.seed)

    def end(self, kind: str, error: Optional[BaseException] = None) -> NoReturn:
        """Writes the values and the report, and ends the process. Any thread may call it.

        `kind` is "returned" or "raised" for the script's own end, and "error" if the probe failed
        or cannot check the script.
        """
        if error is not None:
            _log(error)
        if os.getpid() != self._pid:  # a child that the script forked writes no report
            os._exit(0 if error is None else 1)
        self._ending.acquire()  # the first thread to get here reports; the process ends with it
        status = 1
        try:
            report = self._report(kind, error)
            self.values.save(self.host.path("values.npz"))
            self.host.write("report.json", report)
            status = 0
            if kind != "error":
                self._workload.after_report()
            if kind == "raised" and error is not None and self.host.has("keys"):
                self._debug(error)
            if "rank" in self.request:
                threading.Event().wait()  # the job ends its ranks together
        except BaseException as failure:
            _log(failure)
            self.host.write("report.json", dict(described(failure), kind="error"))
        finally:
            # A framework's own teardown is slow, can hang, and is no part of any case.
            os._exit(status)

    def _report(self, kind: str, error: Optional[BaseException]) -> Dict[str, Any]:
        report: Dict[str, Any] = {"kind": kind, "cpu_clock": time.process_time()}
        report["peak_megabytes"] = _peak_megabytes()
        if error is not None:
            report.update(described(error), failed_import=_failed_import(error))
        if self.adapter and kind != "error":
            self.adapter.report_devices()
            with own_code("looking at the devices"):
                self.adapter.update_used()
            report["devices_used"] = sorted(self.adapter.used)
        if self.adapter:
            report["versions"] = self.adapter.versions
        report.update(self._workload.before_report())
        if self._random_digest and kind != "error":
            with own_code("summing up the random numbers"):
                report["draws"] = self._random_digest.digest()
        return report

    def _debug(self, error: BaseException) -> None:
        """Opens pdb on the error. It runs after the report, so it cannot change the outcome."""
        import pdb

        with contextlib.suppress(BaseException), open(self.host.path("keys")) as keys:
            self.host.write("paused.json", {})
            debugger = pdb.Pdb(stdin=keys, stdout=sys.__stdout__, nosigint=True)
            debugger.reset()
            debugger.interaction(None, error.__traceback__)


def _failed_import(error: BaseException) -> Optional[str]:
    """Returns the framework whose import the error came out of, if it did."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    modules = [f.f_globals.get("__name__") for f in frames if f.f_code.co_name == "<module>"]
    return next((name for name in reversed(modules) if name in FRAMEWORKS), None)


def _peak_megabytes() -> int:
    """The most memory that this process has held, and that of its largest child that has ended."""
    parts = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    peak = sum(resource.getrusage(part).ru_maxrss for part in parts)
    return peak >> (20 if sys.platform == "darwin" else 10)


def _use_batch_scheduling() -> None:
    """Asks Linux not to let a woken thread preempt the one that woke it.

    Where it does, tf.data's autotuner can miss its cancellation. The end of an iterator then waits
    for the autotuner's whole period, with the core idle.
    """
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # a sandbox may refuse, and it costs only time
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _log(error: BaseException) -> None:
    """Writes the traceback to descriptor 2. The script may have closed or replaced sys.stderr."""
    lines = traceback.format_exception(type(error), error, error.__traceback__)
    with contextlib.suppress(OSError), open(2, "wb", closefd=False) as log:
        log.write("".join(lines).encode("utf-8", "replace"))
