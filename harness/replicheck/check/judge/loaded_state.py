"""Compares what two runs have loaded from one file. The baseline's load says what is in it.

In a gate they are on two stacks. In a check, the baseline has the devices that saved the file.
"""

from dataclasses import dataclass, field

from replicheck.check.checkpoint_files import Loaded
from replicheck.judge.arrays import Array, relative_error
from replicheck.judge.difference_text import listed

# A load computes nothing. This allows only for the sum by which a large array is shortened.
_SAME = 1e-5
_SLOTS = "slots/"


@dataclass
class StateComparison:
    """The names of the values, by what the candidate did with them."""

    agreeing: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)  # the baseline restores them
    wrong: list[str] = field(default_factory=list)
    reshaped: list[str] = field(default_factory=list)  # with both forms, in words
    gained: list[str] = field(default_factory=list)  # only the candidate restores them
    in_neither: list[str] = field(default_factory=list)

    def allow_for_unsaved_slots(self) -> None:
        """Stops counting lost slots: a file that the baseline cannot load may have none."""
        self.in_neither += (name for name in self.lost if name.startswith(_SLOTS))
        self.lost = [name for name in self.lost if not name.startswith(_SLOTS)]

    @property
    def harm(self) -> list[str]:
        """What is wrong on the candidate, in words."""
        found = [
            f"{words} {_described(names)}"
            for words, names in (
                ("does not restore", self.lost),
                ("gives other values to", self.wrong),
            )
            if names
        ]
        return [*found, f"gives {listed(self.reshaped)}"] if self.reshaped else found

    @property
    def agreement(self) -> list[str]:
        weights, slots = _by_kind(self.agreeing)
        counts = (len(weights), "array"), (len(slots), "variable")
        weight_count, slot_count = (f"{n} {noun}{'s' * (n != 1)}" for n, noun in counts)
        found = [f"the loaded values ({weight_count})"] if weights else []
        return [*found, f"the optimizer's state ({slot_count})"] if slots else found

    @property
    def remarks(self) -> list[str]:
        return [
            f"{words} {_described(names)}"
            for words, names in (
                ("neither stack restores", self.in_neither),
                ("only the candidate restores", self.gained),
            )
            if names
        ]


def compare(before: Loaded, after: Loaded) -> StateComparison:
    found = StateComparison()
    restored = {n: v for n, v in after.state.items() if n not in after.record.unrestored}
    # A release may rename a leaf, or a variable of the optimizer that belongs to no weight.
    renamed = [value for name, value in restored.items() if name not in before.state]
    for name, expected in before.state.items():
        if name in before.record.unrestored:
            (found.gained if name in restored else found.in_neither).append(name)
        elif name in restored:
            (found.agreeing if _are_same(restored[name], expected) else found.wrong).append(name)
        elif name not in after.state and any(_are_same(value, expected) for value in renamed):
            found.agreeing.append(name)
        elif expected.any() or not name.startswith(_SLOTS):  # a slot starts as zeros in any case
            found.lost.append(name)
    if not any(_is_of_a_weight(name) for name in before.state):  # its optimizer was not built
        found.gained += (n for n, value in restored.items() if _is_of_a_weight(n) and value.any())
    for name, form in before.record.forms.items():
        if after.record.forms.get(name, form) != form:
            found.reshaped.append(f"{name} as {after.record.forms[name]}, not {form}")
    return found


def _is_of_a_weight(name: str) -> bool:
    return name.startswith(_SLOTS) and "/slot " in name


def _are_same(value: Array, expected: Array) -> bool:
    if value.shape != expected.shape:
        return False
    return value.tobytes() == expected.tobytes() or relative_error((value, expected)) <= _SAME


def _by_kind(names: list[str]) -> tuple[list[str], list[str]]:
    weights = [name.removeprefix("weights/") for name in names if not name.startswith(_SLOTS)]
    return weights, [name.removeprefix(_SLOTS) for name in names if name.startswith(_SLOTS)]


def _described(names: list[str]) -> str:
    weights, slots = _by_kind(names)
    parts = [listed(weights)] if weights else []
    return ", or ".join([*parts, f"the optimizer's state ({listed(slots)})"] if slots else parts)
