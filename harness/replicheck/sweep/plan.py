"""Validates what the user asked a sweep to run, and makes the programs for it."""

import itertools
import math
import random
import re
import shlex
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from replicheck.catalog.case import Case
from replicheck.execute.options import RunOptions
from replicheck.model.frameworks import FRAMEWORKS, Framework
from replicheck.model.stack import Stack
from replicheck.model.versions import unmet
from replicheck.record.sweep_json import Sweep
from replicheck.support.errors import BadInput, MachineError, unknown_name
from replicheck.sweep.program import Listing, Program
from replicheck.sweep.suite import Suite
from replicheck.sweep.suites import SUITES

DEFAULT_BUDGET = "5m"
DEFAULT_STACK = "current"  # it has all three frameworks, and also Optax and Orbax
MAX_DEVICES = 8
_UNITS = {"h": 3600, "m": 60, "s": 1}
_LONGEST_BUDGET = 7 * 24 * 3600
_NEEDED = {"keras": ">=3", "jax": ">=0.4.1", "tensorflow": ">=2"}


@dataclass(frozen=True)
class SweepPlan:
    suite_name: str
    stack: Stack
    options: RunOptions
    seed: int = 0
    budget: float = 0.0  # in seconds
    chosen_devices: int | None = None
    only: Sequence[str] = ()
    shard: tuple[int, int] | None = None
    known_cases: Sequence[Case] = ()
    only_new: bool = False
    earlier: Sweep | None = None
    baseline: Stack | None = None  # a program that fails there too is no finding

    def __post_init__(self) -> None:
        if self.stack.unavailable:
            raise MachineError(self.stack.unavailable)
        if problem := why_not_on(self.suite_name, self.stack):
            raise BadInput(f"--stack: {self.stack.reference} does not fit: the suite {problem}")
        if self.earlier and self.earlier.suite != self.suite_name:
            raise BadInput(f"--since: is a sweep of {self.earlier.suite}, not {self.suite_name}")

    @property
    def kind(self) -> type[Suite]:
        return SUITES[self.suite_name]

    @property
    def framework(self) -> Framework:
        return FRAMEWORKS[self.suite_name]

    @property
    def devices(self) -> int:
        return self.chosen_devices or self.kind.default_devices

    @property
    def command(self) -> str:
        words = ["replicheck", "sweep", "--suite", self.suite_name, *self.stack.flags]
        words += ["--seed", str(self.seed), "--budget", f"{self.budget:g}s"]
        words += ["--devices", str(self.devices)]
        words += (word for pattern in self.only for word in ("--only", pattern))
        if self.shard:
            words += ["--shard", "{}/{}".format(*self.shard)]
        return shlex.join([*words, *self.options.placement_flags])

    def suite(self, listing: Listing) -> Suite:
        """Returns the suite, with only the calls and settings that `--only` selects."""
        settings = self.kind.all_settings(self.framework)
        for pattern in self.only:
            if why := listing.lacking.get(pattern.partition(".")[0]):
                raise BadInput(f"--only: {pattern}: {why}")
            if not any(_is_named(name, pattern) for name in (*listing.names, *settings)):
                short = [name.rpartition(".")[2] for name in listing.names]
                raise BadInput(f"--only: {unknown_name('name', pattern, [*short, *settings])}")
        calls = [call for call in listing.calls if self.wants(call.name)]
        chosen = [name for name in settings if self.wants(name) and name not in listing.lacking]
        return self.kind(self.framework, self.devices, calls, chosen)

    def wants(self, name: str) -> bool:
        return not self.only or any(_is_named(name, pattern) for pattern in self.only)

    def owns(self, name: str) -> bool:
        """Whether this shard's first pass tries the operation or class, with all its options."""
        index, count = self.shard or (1, 1)
        return zlib.crc32(name.encode()) % count == index - 1

    def first_pass(self, suite: Suite) -> list[Program]:
        programs = dict.fromkeys(suite.first_pass())
        return [p for p in programs if self.owns(p.calls[0].name if p.calls else p.title)]

    def combinations(self, suite: Suite) -> Iterator[Program]:
        """Yields this shard's random programs. Each follows from the seed and its number alone."""
        index, count = self.shard or (1, 1)
        for number in itertools.count(index - 1, count):
            yield suite.combination(random.Random(f"{self.seed}/{number}"))


def check_suite(name: str) -> str:
    if name not in SUITES:
        raise BadInput(f"--suite: {unknown_name('suite', name, SUITES)}")
    return name


def why_not_on(suite: str, stack: Stack) -> str | None:
    """What the stack lacks for the suite, if anything."""
    return unmet({name: _NEEDED[name] for name in FRAMEWORKS[suite].packages}, stack.packages)


def parse_budget(text: str, flag: str = "--budget") -> float:
    """Reads a duration such as 90s, 5m or 1h30m, in seconds. A bare number is seconds."""
    number = r"([0-9]{1,7}(?:\.[0-9]{1,7})?) ?"
    found = re.fullmatch(rf"(?:{number}h ?)?(?:{number}m(?:in)? ?)?(?:{number}s?)?", text.strip())
    seconds = math.inf
    if found and any(found.groups()):
        parts = zip(found.groups(), _UNITS.values(), strict=True)
        seconds = sum(float(part or 0) * unit for part, unit in parts)
    if seconds > _LONGEST_BUDGET:
        raise BadInput(f'{flag}: "{text}" is not a duration up to 168h, such as 0, 90s, 5m or 1h')
    return seconds


def _is_named(name: str, pattern: str) -> bool:
    """Whether the pattern is the whole name, or its end from some dot on."""
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"*.{pattern}")
