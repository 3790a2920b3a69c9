"""Times a script from one milestone to the next, so that the host can tell a hang from work.

A milestone is a framework's import, a recorded value, or the start, a step or the end of a checked
call. It has the same name in every run of the script.
"""

import os
import threading
import time
from typing import Dict

from replicheck_probe._system.exchange import Exchange


class MilestoneClock:
    """Keeps milestones.json up to date, as `Milestones` in the host's model/outcome.py."""

    def __init__(self, host: Exchange) -> None:
        self._host = host
        self._pid = os.getpid()
        self._began = time.monotonic()
        self._last, self._last_at, self._written_at = "start", 0.0, 0.0
        self._seconds_after: Dict[str, float] = {}

    def reach(self, name: str) -> None:
        if threading.current_thread() is not threading.main_thread() or os.getpid() != self._pid:
            return  # a background thread may go on while the training hangs
        now = time.monotonic() - self._began
        longest = max(self._seconds_after.get(self._last, 0.0), now - self._last_at)
        self._seconds_after[self._last] = round(longest, 3)
        self._last, self._last_at = name, round(now, 3)
        self._write(self._last_at)

    def go_on(self) -> None:
        """Notes progress on the way to the next milestone, such as in a long trace."""
        now = time.monotonic() - self._began
        if now > self._written_at + 1:
            self._write(round(now, 3))

    def _write(self, at: float) -> None:
        self._written_at = at
        so_far = {"last": self._last, "last_at": at, "seconds_after": self._seconds_after}
        self._host.write("milestones.json", {"milestones": so_far})
