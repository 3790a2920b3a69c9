"""Compares the training calls of a script between two stacks."""

import math
import shlex

from replicheck.check.judge.calls.comparison import CallComparison
from replicheck.check.judge.calls.conclusions import Conclusions
from replicheck.execute.options import RunOptions
from replicheck.judge.difference_text import ON_THE_BASELINE, listed
from replicheck.model.cell import Cell
from replicheck.model.finding import Finding
from replicheck.model.stack import Stack
from replicheck.upgrade.side import Side

FROM_THE_GRADIENT = ("gradient", "update", "slots")
_SAME_FIGURE = 0.02


def between_stacks(before: Side, after: Side) -> Conclusions:
    """Compares the calls on two stacks, which ran the same batches from the same weights."""
    references, rtol = (before.reference, after.reference), after.cell.workload.rtol
    return CallComparison(
        after.evidence, before.evidence, 1, rtol, ON_THE_BASELINE, references
    ).concluded


def gate_command(cell: Cell, stacks: tuple[Stack, Stack], options: RunOptions) -> str:
    """Repeats what needs both stacks. The script's flags are those of its `check` command."""
    check = cell.workload.rerun_command(cell, options.placement_flags, 1)
    flags = check[check.index("--devices") :]
    flags = flags[: flags.index("--")] if "--" in flags else flags
    pythons = [stack.python_flag for stack in stacks if stack.python_flag]
    words = ["replicheck", "gate", *(stack.reference for stack in stacks)]
    words += ["--script", cell.workload.command or "", *flags]
    return shlex.join([*words, "--python", pythons[0]] if pythons else words)


def agreement(calls: Conclusions) -> str:
    """Says what was the same on the two stacks, and which logs only one of them has."""
    words = "gives the same values"
    if calls.agreed:
        words += f" ({'. '.join(dict.fromkeys(calls.agreed))})"
    if calls.unpaired_logs:
        words += f"; not compared, as only one stack logs them: {listed(calls.unpaired_logs)}"
    return words


def new_late_failure(before: Side, after: Side) -> str | None:
    """How a script now raises on any number of devices, in a line that it used to pass."""
    if after.has_own_failure or not after.late_failure:
        return None
    old, new = before.reference, after.evidence
    is_old = old.outcome.kind == "raised" and (
        old.trace.raised_at == new.trace.raised_at or len(old.trace.calls) < len(new.trace.calls)
    )
    return None if is_old else f"{new.trace.raised_at}: {after.late_failure}"


def are_wrong_alike(before: Side, after: Side) -> bool:
    """Whether each finding in a call was there before, with the same values.

    Other values may differ between the stacks, if they were wrong and are now right.
    """
    calls = between_stacks(before, after)
    mended = set(map(_part_of, before.findings)) - set(map(_part_of, after.findings))
    return mended.issuperset(map(_part_of, calls.findings)) and all(
        any(_is_same(old, new, calls.other_random_numbers) for old in before.findings)
        for new in after.findings
    )


def _part_of(finding: Finding) -> tuple[str | None, str, str]:
    """A wrong gradient is reported in place of what follows from it."""
    kind = "gradient" if finding.kind in FROM_THE_GRADIENT else finding.kind
    return finding.call, finding.phase, kind


def _is_same(old: Finding, new: Finding, other_random_numbers: bool) -> bool:
    """Whether two findings are one fault. With other random numbers, a factor must repeat."""
    places = {(f.call, f.phase, f.kind, f.how) for f in (old, new)}
    if other_random_numbers and new.how == "scaled":
        return len(places) == 1 and math.isclose(
            old.ratio or 0, new.ratio or 0, rel_tol=_SAME_FIGURE
        )
    return len(places) == 1 and (old.step or 0) <= (new.step or 0)
