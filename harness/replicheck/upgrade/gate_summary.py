"""The first screen of a gate's report: the decision, and a few sentences that explain it."""

import textwrap
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from replicheck.model.frameworks import FRAMEWORK_PACKAGES
from replicheck.model.workload import CHECKPOINT, REFERENCE
from replicheck.record import summary
from replicheck.record.gate_json import CellChange, Class, Gate, PackageChange
from replicheck.support.grouping import grouped
from replicheck.support.text import code_span

DECISIONS = {"approve": "approved", "block": "blocked", "inconclusive": "inconclusive"}

# The worst first: what one script does, and what several cases do.
_WORDS: dict[Class, tuple[str, str]] = {
    "regressed": ("has regressed", "regressed"),
    "inconclusive": ("could not be compared", "gave no evidence"),
    "still-broken": ("is wrong on both stacks", "failed on both stacks"),
    "fixed": ("fails only on the baseline", "failed only on the baseline"),
    "unchanged": ("works on both stacks", "worked on both"),
}
_NAMED = 6


def opening(gate: Gate, scripts: Sequence[str], foreign: Collection[str]) -> Iterator[str]:
    """`foreign` has the cases of frameworks that neither stack has."""
    own = [c for c in gate.changes if c.case in scripts and c.variant != CHECKPOINT]
    title = f"# Upgrade {DECISIONS[gate.decision]}"
    if gate.decision == "approve" and (wrong := {c.case for c in own if c.kind == "still-broken"}):
        title += f", but {_named(sorted(wrong))} {'are' if len(wrong) > 1 else 'is'} wrong"
        title += " on both stacks"
    yield f"{title}\n"
    frameworks = [package_change(p) for p in gate.packages if p.name in FRAMEWORK_PACKAGES]
    yield (
        f"From {code_span(gate.baseline.reference)} to {code_span(gate.candidate.reference)}, "
        f"on {summary.devices_in_words(gate.device_kind)}. "
        + (
            f"It changes {', '.join(frameworks)}.\n"
            if frameworks
            else "The frameworks stay as they are.\n"
        )
    )
    parts = {
        "Missing": _missing(gate),
        "Scripts": (line for name in scripts for line in _script(gate, name)),
        "Cases": _cases(gate, scripts),
        "Not covered": _not_covered(gate, scripts, foreign),
        "Known bugs": _known_bugs(gate),
    }
    for heading, sentences in parts.items():
        if text := " ".join(sentences):
            yield f"- **{heading}.** {text}"
    yield from _remarks(gate)


def first_results(changes: Sequence[CellChange]) -> Iterator[str]:
    """Lines on the scripts, for the user who would otherwise wait for the cases."""
    for name, own in grouped(changes, lambda change: change.case).items():
        worst = _worst(own)[0]
        why = "" if worst.kind == "unchanged" else f": {textwrap.shorten(worst.reason, 300)}"
        yield f"Script {name}: {worst.kind}{why}"


def package_change(change: PackageChange) -> str:
    before, after = (code_span(v) if v else "absent" for v in (change.before, change.after))
    return f"{code_span(change.name)} from {before} to {after}"


def devices_of(changes: Iterable[CellChange]) -> str:
    counts = sorted({change.devices for change in changes})
    return "1 device" if counts == [1] else f"{', '.join(map(str, counts))} devices"


def _worst(changes: Sequence[CellChange]) -> list[CellChange]:
    kinds = grouped(changes, lambda change: change.kind)
    return next(kinds[kind] for kind in _WORDS if kind in kinds)


def _named(names: Collection[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(map(code_span, list(names)[:_NAMED])) + more


def _cases_in_words(count: int) -> str:
    return f"{count} case{'s' * (count != 1)}"


def _missing(gate: Gate) -> Iterator[str]:
    for side, entry in (("baseline", gate.baseline), ("candidate", gate.candidate)):
        if entry.import_error:
            yield f"On the {side}, {code_span(textwrap.shorten(entry.import_error, 300))}."
    for name in gate.untried or ():
        yield f"No case or script that uses {code_span(name)} could be compared."


def _script(gate: Gate, name: str) -> Iterator[str]:
    own = [change for change in gate.changes if change.case == name]
    runs = [change for change in own if change.variant != CHECKPOINT]
    if not runs:
        yield f"{code_span(name)} was not run."
        return
    worst = _worst(runs)
    said = f"{code_span(name)} {_WORDS[worst[0].kind][0]}, on {devices_of(worst)}"
    said += " (waived)" * all(change.waiver for change in worst)
    why = code_span(textwrap.shorten(worst[0].reason, 200))
    yield f"{said}." if worst[0].kind == "unchanged" else f"{said}: {why}."
    if saved := {change.kind for change in own if change.variant == CHECKPOINT}:
        if "regressed" in saved:
            yield "A checkpoint of it does not carry over."
        elif saved == {"unchanged"}:
            yield "Its checkpoints carry over."
        else:
            yield "Not all of its checkpoints could be compared."


def _cases(gate: Gate, scripts: Sequence[str]) -> Iterator[str]:
    skipped = gate.skipped or {}
    changes = [c for c in gate.changes if c.case not in scripts and c.case not in skipped]
    by_case = grouped(changes, lambda change: change.case)
    worst = grouped(by_case, lambda name: _worst(by_case[name])[0].kind)
    if by_case:
        where = devices_of([c for c in changes if c.variant != REFERENCE] or changes)
        tally = ", ".join(f"{len(worst[k])} {_WORDS[k][1]}" for k in _WORDS if k in worst)
        yield f"Of {_cases_in_words(len(by_case))} on {where}, {tally}."
    if "regressed" in worst:
        yield f"The regressions are in {_named(worst['regressed'])}."
    if excused := {c.case for c in changes if c.kind == "regressed" and not gate.counts(c)}:
        yield f"As `block-on` is `used`, {len(excused)} of them cannot block."
    for reason, count in Counter(skipped.values()).items():
        yield f"The candidate skipped {_cases_in_words(count)}, each because {reason}."
    if not (by_case or skipped):
        yield "None could be compared."
    if gate.sweeps:
        new = sum(len(sweep.findings) for sweep in gate.sweeps)
        yield f"Findings of the sweeps that the baseline does not have: {new}."


def _not_covered(gate: Gate, scripts: Sequence[str], foreign: Collection[str]) -> Iterator[str]:
    def script_of(name: str) -> str | None:
        return next((own for own in scripts if f"{name}: ".startswith(f"{own}: ")), None)

    names = grouped((name for name in gate.not_covered if name not in foreign), script_of)
    if cases := names.pop(None, None):
        yield f"{_cases_in_words(len(cases))} of your frameworks could not be compared."
    if gate.on_candidate_alone:
        yield f"{len(gate.on_candidate_alone)} of them ran on the candidate alone."
    if names:
        yield f"Parts of {_named([str(name) for name in names])} were not compared."


def _known_bugs(gate: Gate) -> Iterator[str]:
    bugs = gate.known_bugs or ()
    if not bugs:
        return
    old = sum(bug.on_baseline == "reproduces" for bug in bugs)
    yield f"The candidate has {len(bugs)}, of which the baseline was seen to have {old}."
    if used := [bug.case for bug in bugs if bug.concerns]:
        yield f"Your scripts may meet {_named(used)}."
    elif gate.concerns is not None:
        yield "None is in a feature that your scripts were seen to use."


def _remarks(gate: Gate) -> Iterator[str]:
    if gate.baseline.stack == gate.candidate.stack and gate.changes:
        yield "\nThe two are one stack, so each cell ran once."
    for name, side in (("baseline", gate.baseline), ("candidate", gate.candidate)):
        if side.forced:
            conflict = code_span(side.forced)
            yield f"\nA pin of the {name} was forced against a requirement: {conflict}"
        for note in side.notes or ():
            yield f"\nOn the {name}'s file: {code_span(note)}"
