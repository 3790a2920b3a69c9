"""Stops a regular expression that takes too long. A private case may hold any pattern."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

_TOTAL_SECONDS = 5.0
_MIN_SECONDS = 0.05


class TooSlow(Exception):
    """The work used up its share of the time."""


class TimeLimit:
    """The CPU time for all patterns of one search. Waiting for a busy core does not count."""

    def __init__(self) -> None:
        self._left = _TOTAL_SECONDS

    @contextlib.contextmanager
    def share(self, *, is_brief: bool) -> Iterator[None]:
        """Raises TooSlow in the block after a third of the time left, or 50 ms if `is_brief`."""
        if threading.current_thread() is not threading.main_thread():
            yield  # only the main thread is given signals
            return
        seconds = _MIN_SECONDS if is_brief else max(self._left / 3, _MIN_SECONDS)
        began = time.process_time()
        handler = signal.signal(signal.SIGVTALRM, _raise_too_slow)
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, handler)
            self._left -= time.process_time() - began


def _raise_too_slow(*_: object) -> None:
    raise TooSlow
