"""Holds back the progress messages of background work, until the foreground work has ended."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from functools import partial

from replicheck.support.progress import Progress, StepDone


class HeldProgress:
    """Queues progress messages until `release`, and passes later ones on at once."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._lock = threading.Lock()
        self._held: list[Callable[[], object]] | None = []

    def release(self) -> None:
        with self._lock:
            held, self._held = self._held, None
            for action in held or ():
                action()

    def note(self, text: str) -> None:
        self._tell(partial(self._progress.note, text))

    def doing(self, activity: str) -> None:
        self._tell(partial(self._progress.doing, activity))

    @contextlib.contextmanager
    def steps(self, title: str, total: int, bar: bool = True) -> Iterator[StepDone]:
        shown, opened = contextlib.ExitStack(), list[StepDone]()
        real = self._progress.steps(title, total, bar)
        self._tell(lambda: opened.append(shown.enter_context(real)))
        try:
            yield lambda line, is_bad: self._tell(lambda: opened[0](line, is_bad))
        finally:
            self._tell(shown.close)

    def _tell(self, action: Callable[[], object]) -> None:
        with self._lock:
            if self._held is None:
                action()
            else:
                self._held.append(action)
