"""The interface through which slow work reports progress, without knowing where it is printed."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

# Called after each step, with a line on it and whether that went wrong.
StepDone = Callable[[str, bool], None]


class Progress(Protocol):
    def note(self, text: str) -> None:
        """Tells the user one line."""

    def doing(self, activity: str) -> None:
        """Names the work that begins now, for the user who has to wait for it."""

    def steps(self, title: str, total: int, bar: bool = True) -> AbstractContextManager[StepDone]:
        """Counts the steps of one piece of work. Without `bar`, each gets a line."""
