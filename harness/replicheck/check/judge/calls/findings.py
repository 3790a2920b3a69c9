"""Makes a `Finding` of a difference or a failure, and says where in the script it is."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replicheck.judge.difference_text import Against, describe
from replicheck.model.difference import Difference
from replicheck.model.finding import Finding, Located
from replicheck.model.trace import CheckedCall, SourceLine


@dataclass(frozen=True)
class CallPlace:
    """A phase of a call, or the script's own lines, on so many devices."""

    devices: int
    call: CheckedCall | None = None
    phase: str = "script"

    @property
    def title(self) -> str:
        return self.call.title_of(self.phase) if self.call else "the script"

    def of_difference(self, difference: Difference, against: Against) -> Finding:
        ratio = difference.norm_ratio if difference.ratio is None else difference.ratio
        return self.finding(
            difference.part,
            describe(difference, against),
            difference.step,
            path=difference.name or None,
            ratio=figure(ratio),
            error=figure(difference.error),
            how=difference.kind,
        )

    def finding(self, kind: str, text: str, step: int | None = None, /, **more: Any) -> Finding:
        fields = {"phase": self.phase, "kind": kind, "devices": self.devices, "text": text, **more}
        if self.call:
            where, rows = self._describe_step(step)
            fields |= {"call": self.call.id, "step": step, "rows": rows}
            fields["text"] = f"{self.title}{where}: {text}"
        return Finding.model_validate(fields)

    def _describe_step(self, step: int | None) -> tuple[str, int | None]:
        phase = self.call.phases.get(self.phase) if self.call else None
        if phase is None or step is None:
            return "", None
        if step >= len(phase.batch_sizes):
            return ", in its result", None
        rows = phase.batch_sizes[step]
        if phase.is_short(step):
            return f", on the last batch ({rows} row{'s' * (rows > 1)})", rows
        return ("" if self.phase.endswith("_on_batch") else f", step {step}"), rows


def place_fields(source: SourceLine, located: Located, folder: Path) -> dict[str, object]:
    """The fields that point a finding at a line. A file inside `folder` is named from there."""
    path = Path(source.file)
    file = path.relative_to(folder) if path.is_relative_to(folder) else path
    callers = source.callers or None
    return source.model_dump() | {"file": str(file), "callers": callers, "located": located}


def figure(number: float | None) -> float | None:
    return float(f"{number:.6g}") if number is not None and math.isfinite(number) else None
