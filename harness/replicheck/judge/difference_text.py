"""Puts a `Difference` in words. Nothing reads these sentences again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from replicheck.model.difference import Difference, Part


@dataclass(frozen=True)
class Against:
    """How a sentence names the run that gave the expected values."""

    name: str
    place: str | None = None  # for a script, whose other run is known by where it ran

    @property
    def value(self) -> str:
        return f"that {self.place}" if self.place else self.name


THE_REFERENCE = Against("the reference")
THE_BASELINE = Against("the baseline")
ON_ONE_DEVICE = Against("the reference", "on one device")
IN_ANOTHER_RUN = Against("the reference", "in another run")
ON_THE_BASELINE = Against("the baseline", "on the baseline")

_LISTED_NAMES = 3
# How to name one value of each part, and all of them together.
_SUBJECTS: dict[Part, tuple[str, str]] = {
    "value": ("{}", ""),
    "gradient": ("the gradient of {}", "the whole gradient"),
    "update": ("the update of {}", "the whole update"),
    "slots": ("the optimizer's variable {}", "the optimizer's state"),
    "state": ("the change in {}", ""),
    "logs": ("the logged {}", ""),
    "metrics": ("the metric's variable {}", ""),
    "outputs": ("the array of {}", ""),
    "weights": ("the loaded {}", ""),
}


def describe(difference: Difference, against: Against = THE_REFERENCE) -> str:
    text = _clause(difference, against)
    if difference.may_be_rounding:
        text += ", but it is so small beside the other values that it may be only rounding"
    return text


def listed(names: Sequence[str]) -> str:
    """The first few names, and how many follow."""
    first, others = ", ".join(names[:_LISTED_NAMES]), len(names) - _LISTED_NAMES
    return f"{first} and {others} more" if others > 0 else first


def _clause(difference: Difference, against: Against) -> str:
    what = subject(difference.part, difference.name)
    if difference.kind == "missing":
        return f"did not record {what}, which {against.name} has"
    if difference.kind == "extra":
        return f"recorded {what}, which {against.name} lacks"
    if difference.shapes:
        seen, expected = map(list, difference.shapes)
        other = f"and {expected} {against.place}" if against.place else f"{against.name} {expected}"
        return f"{what} has the shape {seen}, {other}"
    if difference.kind == "nonfinite":
        return f"{what} is not finite"
    if difference.kind == "nonzero":
        return f"{what} is not zero, as it is {against.place}"
    if difference.kind == "scaled":
        hint = " (the device count)" if difference.is_device_count else ""
        numbers = ": {:.6g} for {:.6g}".format(*difference.numbers) if difference.numbers else ""
        return f"{what} is {difference.ratio:.2f}x {against.value}{hint}{numbers}"
    return f"{what} is {_how_far_off(difference, against)}"


def subject(part: Part, name: str | None) -> str:
    one, whole = _SUBJECTS[part]
    return one.format(name) if name else whole


def _how_far_off(difference: Difference, against: Against) -> str:
    error = difference.error
    off = f"off by {error * 100:.3g}%" if error is not None and math.isfinite(error) else "off"
    if difference.numbers:
        seen, expected = difference.numbers
        return f"{seen:.7g}, {against.value} {expected:.7g} ({off})"
    if difference.norm_ratio is not None:
        return f"{off} from {against.value} (norm {difference.norm_ratio:.2f}x)"
    return f"{off} from {against.value} (largest difference {difference.largest:.3g})"
