"""A suite: what makes the programs for one framework."""

import random
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from replicheck.model.frameworks import Framework
from replicheck.sweep.program import ListedCall, Program


@dataclass(frozen=True)
class Suite(ABC):
    """Makes programs from the calls that the probe has listed. It never sees their results."""

    framework: Framework
    devices: int
    calls: Sequence[ListedCall]
    settings: Sequence[str] = ()  # those of `all_settings` that are to be tried

    # The module of the probe's `_sweep/` that lists a release.
    lister: ClassVar[str]
    default_devices: ClassVar[int]
    # So many programs share a process. It bounds the memory that the framework's caches can take.
    batch_size: ClassVar[int]
    # Searched for in `TYPE: MESSAGE`: the errors with which the framework refuses as documented.
    refusals: ClassVar[re.Pattern[str]]

    @classmethod
    def all_settings(cls, framework: Framework) -> Sequence[str]:
        """What `--only` can name beside operations and classes."""
        return ()

    @abstractmethod
    def first_pass(self) -> Iterator[Program]:
        """Yields each call alone. No seed changes these programs."""

    @abstractmethod
    def combination(self, rng: random.Random) -> Program:
        """Makes a program of several calls and settings, from `rng` alone."""

    @property
    def not_compared(self) -> Sequence[str]:
        """Sentences on values that its programs compute, and that it does not compare."""
        return ()


def with_another_option(
    call: ListedCall, calls: Sequence[ListedCall], rng: random.Random
) -> ListedCall:
    """Returns the call with the options of another call of the same operation added."""
    siblings = [c for c in calls if (c.template, c.inputs) == (call.template, call.inputs)]
    options = (*rng.choice(siblings).options, *call.options)
    return call.with_options(list({o.partition("=")[0]: o for o in options}.values()))
