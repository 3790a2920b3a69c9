"""Runs one script, and reports to the host what it did."""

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
from typing import Any, Dict, List, NoReturn, Optional

import numpy as np

from replicheck_probe._check.workload import ScriptWorkload
from replicheck_probe._frameworks.adapter import Adapter
from replicheck_probe._frameworks.random_draws import Draws
from replicheck_probe._runner import features, imports
from replicheck_probe._runner.exchange import Exchange, described
from replicheck_probe._runner.hook_errors import own_code
from replicheck_probe._runner.values import Refused, Values
from replicheck_probe._runner.workload import CaseWorkload, Workload
from replicheck_probe._sweep.workload import SweepWorkload

SEED = 0
# At the default of 700, collecting takes up to a quarter of a short cell's time.
GC_THRESHOLD = 500000


class Cell:
    """One run of one script on a number of devices. It ends this process when it ends."""

    def __init__(self, exchange: Exchange, request: Dict[str, Any]) -> None:
        self.host = exchange
        self.request = request
        self._pid = os.getpid()
        self._ending = threading.RLock()  # a hook that fails while the cell ends, ends it again
        self.device_count: int = self.request["devices"]
        self.values = Values()
        self._draws: Optional[Draws] = None
        self._features: Optional[features.Features] = None
        self._workload = _workload_of(self)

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
        try:
            self._start_up()
        except BaseException as error:
            self.end("error", error)
        self._watch_threads()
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
        _join_threads()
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

        if not self.request["check"] and self.host.has(imports.FILE):
            imports.list_in(self.host.path(imports.FILE))
        self._workload.set_up(SEED, on_found)
        if self.request["check"] and self.host.has(features.FILE):
            self._features = features.Features(self.request["check"])
        # A script's run on one device may stand for its reference.
        may_be_reference = self.request["check"] and self.device_count == 1
        if (self.request["is_reference"] or may_be_reference) and self.adapter:
            self._draws = Draws()
        random.seed(SEED)
        np.random.seed(SEED)

    def _watch_threads(self) -> None:
        """Ends the cell on an uncaught exception in any thread. Python 3.6 has no hook for it."""
        start = threading.Thread.start

        def watched_start(thread: threading.Thread) -> None:
            run = thread.run

            def watched_run() -> None:
                try:
                    run()
                except SystemExit:
                    raise
                except BaseException as error:
                    self.end("raised", error)

            thread.run = watched_run  # type: ignore[method-assign]
            start(thread)

        threading.Thread.start = watched_start  # type: ignore[method-assign, assignment]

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
            if self._features:
                self.host.write(features.FILE, self._features.names())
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
            report.update(described(error))
        if self.adapter and kind != "error":
            self.adapter.report_devices()
            with own_code("looking at the devices"):
                self.adapter.update_used()
            report["devices_used"] = sorted(self.adapter.used)
        if self.adapter:
            report["versions"] = self.adapter.versions
        report.update(self._workload.report_fields())
        if self._draws and kind != "error":
            with own_code("summing up the random draws"):
                report["draws"] = self._draws.digest()
        return report

    def _debug(self, error: BaseException) -> None:
        """Opens pdb on the error. It runs after the report, so it cannot change the outcome."""
        import pdb

        with contextlib.suppress(BaseException), open(self.host.path("keys")) as keys:
            self.host.write("paused.json", {})
            debugger = pdb.Pdb(stdin=keys, stdout=sys.__stdout__, nosigint=True)
            debugger.reset()
            debugger.interaction(None, error.__traceback__)


def _workload_of(cell: Cell) -> Workload:
    if "sweep" in cell.request:
        return SweepWorkload(cell)
    return ScriptWorkload(cell) if cell.request["check"] else CaseWorkload(cell)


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


def _join_threads() -> None:
    """Waits for the script's threads, as Python does at exit. They may yet raise or record."""
    for at_exit in reversed(getattr(threading, "_threading_atexits", [])):
        at_exit()  # idle thread pools end here
    while True:
        busy = [t for t in threading.enumerate() if not t.daemon and t != threading.main_thread()]
        if not busy:
            return
        busy[0].join()
