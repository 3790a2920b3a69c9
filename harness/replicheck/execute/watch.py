"""Holds a running cell to its deadline, and tells how it ended."""

import contextlib
import json
import re
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from replicheck.errors import MachineTrouble
from replicheck.execute.outcome import Outcome
from replicheck.execute.runtime import Running
from replicheck.stopping import Stopped

STARTUP_LIMIT = 300.0
_POLL = 0.02
# A cell that used more than this share of a core just before its deadline is slow, not blocked.
_BUSY_SHARE = 0.03
_BUSY_WINDOW = 2.0
_IDLE_AFTER = 0.5

# Entered for as long as a cell waits without computing.
WhileIdle = Callable[[], contextlib.AbstractContextManager[None]]


class Watch:
    def __init__(
        self,
        running: Running,
        scratch: Path,
        stop: threading.Event,
        keys: Callable[[], None] | None = None,
        while_idle: WhileIdle | None = None,
    ) -> None:
        self._while_idle = while_idle
        self._idling = contextlib.ExitStack()
        self._keys = keys
        self._running = running
        self._scratch = scratch
        self._stop = stop

    def until_end(self, deadline: float) -> Outcome:
        try:
            with self._idling:
                return self._observe(deadline)
        except (Stopped, KeyboardInterrupt):
            with contextlib.suppress(MachineTrouble):
                self._take_stack()
            raise

    def _observe(self, deadline: float) -> Outcome:
        began = time.monotonic()
        marker = self._scratch / "started.json"
        status = self._wait(STARTUP_LIMIT, or_until=marker)
        if not marker.exists():
            return self._failed_start(status)
        started = time.monotonic()
        window = min(_BUSY_WINDOW, deadline / 2)
        self._notice_idling(started + deadline - window)
        status = self._wait(started + deadline - window - time.monotonic())
        if status is None:
            used = self._running.cpu_seconds()
            status = self._wait(window)
        if status is None:
            busy = self._running.cpu_seconds() - used > _BUSY_SHARE * window
            ending = self._hung(deadline, busy)
        else:
            ending = self._ended(status)
        return Outcome(
            **_read(marker) | _read(self._scratch / "devices.json") | ending,
            forked=self._running.is_forked or None,
            startup_seconds=round(started - began, 3),
            seconds=round(time.monotonic() - started, 3),
        )

    def _notice_idling(self, until: float) -> None:
        used = None
        while self._while_idle and time.monotonic() + _IDLE_AFTER < until:
            if self._wait(_IDLE_AFTER) is not None:
                return
            before, used = used, self._running.cpu_seconds()
            if before is not None and used - before <= _BUSY_SHARE * _IDLE_AFTER:
                self._idling.enter_context(self._while_idle())
                return

    def _wait(self, seconds: float, or_until: Path | None = None) -> int | None:
        until = time.monotonic() + seconds
        while (status := self._running.wait(_POLL)) is None:
            if self._stop.is_set():
                raise Stopped
            if self._keys and (self._scratch / "paused.json").exists() and not or_until:
                self._keys()
            elif time.monotonic() >= until or (or_until and or_until.exists()):
                break
        return status

    def _failed_start(self, status: int | None) -> Outcome:
        if status is None:
            self._take_stack()
            cause = f"it was not ready after {STARTUP_LIMIT:g} s"
        else:
            ending = self._ended(status)
            cause = ": ".join(filter(None, (ending.get("type"), ending["message"])))
        return Outcome(kind="error", message=f"the stack failed before the script began: {cause}")

    def _ended(self, status: int) -> dict[str, Any]:
        report = _read(self._scratch / "report.json")
        if report and (status == 0 or report["kind"] == "error"):
            return report
        if status >= 0:
            return {"kind": "crashed", "message": f"exited with status {status} and no report"}
        name = next((s.name for s in signal.Signals if s == -status), f"signal {-status}")
        return {"kind": "crashed", "signal": name, "message": f"was killed by {name}"}

    def _hung(self, deadline: float, busy: bool) -> dict[str, Any]:
        self._take_stack()
        # faulthandler lists the main thread last.
        main_thread = stack_text(self._scratch).rpartition("most recent call first")[2]
        frames = re.findall(r'^  File "(.*)", line \S+ in (.+)$', main_thread, re.MULTILINE)
        own = re.compile(r"runpy|replicheck_probe/")
        return {
            "kind": "hung",
            "message": f"did not end within {deadline:g} s",
            "blocked_in": [function for file, function in frames if not own.search(file)],
            "busy": busy,
        }

    def _take_stack(self) -> None:
        """Wait, for 2 s at most, until the stack is written and has stopped growing."""
        if not (self._scratch / "stack.txt").exists():
            return  # the probe is not listening yet
        self._running.ask_for_stack()
        seen = ""
        for _ in range(20):
            ended = self._running.wait(0.1) is not None
            text = stack_text(self._scratch)
            if ended or (text and text == seen):
                return
            seen = text


def _read(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def stack_text(scratch: Path) -> str:
    path = scratch / "stack.txt"
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
