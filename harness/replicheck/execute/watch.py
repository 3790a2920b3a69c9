"""Enforces a running cell's deadline, and tells how it ended."""

import contextlib
import json
import os
import re
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from replicheck.execute.clock import own_seconds
from replicheck.execute.runtimes.base import Running
from replicheck.model.outcome import Outcome
from replicheck.support.cancellation import Stopped
from replicheck.support.errors import MachineError

STARTUP_LIMIT = 300.0
# A cell that has not had its deadline's worth of time after so many deadlines, and at least so many
# seconds, is starved.
STARVED_DEADLINES, STARVED_SECONDS = 20, 60.0

_POLL = 0.02
_HIGH_LOAD = 2  # threads that want a core, for each core
_SAMPLE_EVERY, _SAMPLE_FOR_IDLING = 1.0, 0.5
# A cell that used more than this share of a core just before its deadline is slow, not blocked.
_BUSY_SHARE = 0.03
_BUSY_WINDOW = 2.0
# For a cell to write its stack: at its deadline, when it may wait long for a core, and on a stop.
_STACK_SECONDS, _STACK_SECONDS_ON_STOP = 30.0, 2.0
_HARNESS_FILE = re.compile(r"runpy|replicheck_probe/")
_LIBRARY_FILE = re.compile(r"/lib/python3\.\d+/|/(site|dist)-packages/|^<")

# Entered for as long as a cell waits without computing.
WhileIdle = Callable[[], contextlib.AbstractContextManager[None]]


class Watch:
    """Watches one running cell. `forward_keys` passes what is typed to the cell's debugger."""

    def __init__(
        self,
        running: Running,
        scratch: Path,
        stop: threading.Event,
        forward_keys: Callable[[], None] | None = None,
        while_idle: WhileIdle | None = None,
    ) -> None:
        self._while_idle = while_idle
        self._idling = contextlib.ExitStack()
        self._forward_keys = forward_keys
        self._running = running
        self._scratch = scratch
        self._stop = stop
        self._lost = 0.0  # seconds for which the cell waited for a core

    def until_end(self, deadline: float) -> Outcome:
        """Waits until the cell ends or has used `deadline` seconds, and returns its outcome."""
        try:
            with self._idling:
                return self._observe(deadline)
        except (Stopped, KeyboardInterrupt):
            with contextlib.suppress(MachineError):
                self._dump_stack(_STACK_SECONDS_ON_STOP)
            raise

    def _observe(self, deadline: float) -> Outcome:
        began = time.monotonic()
        marker = self._scratch / "started.json"
        status = self._wait(STARTUP_LIMIT, or_until=marker)
        if not marker.exists():
            return self._failed_start(status)
        started = time.monotonic()
        ending = self._enforce_deadline(deadline)
        so_far: dict[str, Any] = {}
        for name in ("devices.json", "milestones.json"):
            so_far |= _read(self._scratch / name)
        return Outcome(
            **_read(marker) | so_far | ending,
            forked=self._running.is_forked or None,
            startup_seconds=round(started - began, 3),
            seconds=round(time.monotonic() - started, 3),
            queued_seconds=round(self._lost, 1) or None,
        )

    def _enforce_deadline(self, deadline: float) -> dict[str, Any]:
        """Waits for the script's end or its deadline, and returns those fields of the outcome.

        A sample of its usage costs milliseconds, but most cells end before the first one.
        """
        started = time.monotonic()
        interval = min(_SAMPLE_FOR_IDLING if self._while_idle else _SAMPLE_EVERY, deadline / 4)
        starved_after = max(STARVED_SECONDS, STARVED_DEADLINES * deadline)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        own = 0.0
        history: list[tuple[float, float]] = []  # at each sample, the cell's own and CPU seconds
        before = None
        while (status := self._wait(min(interval, max(deadline - own, interval / 10)))) is None:
            usage = self._running.usage()
            if (status := self._running.wait(0)) is not None:
                break  # it ended during the sample, so the sample means nothing
            if before:
                gained = own_seconds(before, usage, cores or 1)
                if len(history) == 1:  # the time before the first sample counts at the same rate
                    gained *= (usage.at - started) / (usage.at - before.at)
                own += gained
                self._lost = max(0.0, usage.at - started - own)
            before = usage
            history.append((own, usage.cpu))
            if own >= deadline:
                return self._hung(deadline, _is_busy(history, min(_BUSY_WINDOW, deadline / 2)))
            if usage.at - started > starved_after:
                return self._starved(usage.at - started, own, deadline)
            if self._while_idle and own >= interval and not _is_busy(history, interval / 2):
                self._idling.enter_context(self._while_idle())
                self._while_idle = None
        return self._ended(status)

    def _wait(self, seconds: float, or_until: Path | None = None) -> int | None:
        """Waits for the cell's end, the timeout or the file `or_until`. Returns any status."""
        until = time.monotonic() + seconds
        while (status := self._running.wait(_POLL)) is None:
            if self._stop.is_set():
                raise Stopped
            if self._forward_keys and (self._scratch / "paused.json").exists() and not or_until:
                self._forward_keys()
            elif time.monotonic() >= until or (or_until and or_until.exists()):
                break
        return status

    def _failed_start(self, status: int | None) -> Outcome:
        starved = None
        if status is None:
            if self._running.usage().load > _HIGH_LOAD:
                starved = True
            self._dump_stack(_STACK_SECONDS_ON_STOP)
            cause = f"it was not ready after {STARTUP_LIMIT:g} s"
        else:
            ending = self._ended(status)
            if ending.get("type") == "HookError" or ending.get("failed_import"):
                return Outcome(**ending)
            cause = ": ".join(filter(None, (ending.get("type"), ending["message"])))
        message = f"the stack failed before the script began: {cause}"
        return Outcome(kind="error", message=message, starved=starved)

    def _ended(self, status: int) -> dict[str, Any]:
        report = _read(self._scratch / "report.json")
        if report and (status == 0 or report["kind"] == "error"):
            return report
        if status >= 0:
            message = f"exited with status {status} and no report"
            return {"kind": "crashed", "exit_status": status, "message": message}
        try:
            name = signal.Signals(-status).name
        except ValueError:
            name = f"signal {-status}"
        return {"kind": "crashed", "signal": name, "message": f"was killed by {name}"}

    def _starved(self, waited: float, own: float, deadline: float) -> dict[str, Any]:
        self._dump_stack(_STACK_SECONDS_ON_STOP)
        message = (
            f"the machine starved it: in {waited:.0f} s it got {own:.1f} s of the {deadline:g} s "
            "that it may take; run it again with less load"
        )
        return {"kind": "error", "message": message, "starved": True}

    def _hung(self, deadline: float, busy: bool) -> dict[str, Any]:
        self._dump_stack(_STACK_SECONDS if self._lost > 1 else _STACK_SECONDS_ON_STOP)
        # faulthandler lists the main thread last.
        main_thread = stack_text(self._scratch).rpartition("most recent call first")[2]
        found = re.findall(r'^  File "(.*)", line \S+ in (.+)$', main_thread, re.MULTILINE)
        frames = [(file, function) for file, function in found if not _HARNESS_FILE.search(file)]
        own = (
            f"{Path(file).name}:{name}" for file, name in frames if not _LIBRARY_FILE.search(file)
        )
        return {
            "kind": "hung",
            "message": f"did not end within {deadline:g} s",
            "blocked_in": [function for _, function in frames],
            "blocked_at": next(own, None),
            "busy": busy,
        }

    def _dump_stack(self, seconds: float) -> None:
        """Asks the cell for its stack trace, and waits up to `seconds` for all of it."""
        if not (self._scratch / "stack.txt").exists():
            return  # the probe is not listening yet
        self._running.ask_for_stack()
        until = time.monotonic() + seconds
        previous = ""
        while time.monotonic() < until and self._running.wait(0.1) is None:
            text = stack_text(self._scratch)
            is_whole = text.endswith((" in _run_module_as_main\n", "  ...\n"))
            if is_whole and text == previous:
                return
            if self._stop.is_set() and seconds == _STACK_SECONDS:
                return  # a stop ends the long wait
            previous = text


def _is_busy(history: list[tuple[float, float]], window: float) -> bool:
    """Whether the cell computed during the last `window` seconds of its own time."""
    own, cpu = history[-1]
    own_then, cpu_then = history[0]
    for sample in reversed(history):
        if own - sample[0] >= window:
            own_then, cpu_then = sample
            break
    return cpu - cpu_then > _BUSY_SHARE * (own - own_then)


def _read(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def stack_text(scratch: Path) -> str:
    """The stack traces that the probe has written so far."""
    path = scratch / "stack.txt"
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
