"""Writes the gate's report in Markdown. Text that is not ours is put in code spans to escape it."""

import ast
import shlex
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import get_args

from replicheck.catalog.case import Case
from replicheck.catalog.waivers import Waiver
from replicheck.check.output.notes import notes_by_heading
from replicheck.model.workload import CHECKPOINT, REFERENCE, Workload
from replicheck.record import summary
from replicheck.record.gate_json import CellChange, Class, Gate, Suggestion
from replicheck.record.run_json import Run
from replicheck.support.grouping import grouped
from replicheck.support.paths import display_path
from replicheck.support.text import code_span
from replicheck.sweep import report as sweep_report

_HEADINGS = {"approve": "approved", "block": "blocked", "inconclusive": "inconclusive"}
_WORST_FIRST = ("regressed", "inconclusive", "still-broken", "fixed", "unchanged")


def report(gate: Gate, run: Run, workloads: Mapping[str, Workload]) -> str:
    """Writes the report. `workloads` has every workload that a change or a match names."""

    def of(kind: Class, waived: bool = False) -> list[CellChange]:
        return [c for c in gate.changes if c.kind == kind and bool(c.waiver) == waived]

    regressed = of("regressed")
    of_scripts = [c for c in regressed if not isinstance(workloads[c.case], Case)]
    of_cases = [c for c in regressed if c not in of_scripts]
    used = [c for c in of_cases if c.case in (gate.concerns or ())]
    rest = "Regressions" if gate.concerns is None else "Other regressions"
    sections = {
        "Scripts": [*_scripts(gate, run, workloads), "", *_findings(of_scripts, gate, workloads)],
        "Regressions that concern your scripts": _findings(used, gate, workloads),
        rest: _the_rest([c for c in of_cases if c not in used], gate, workloads),
        "Suggestion": _suggestion(gate.suggestion) if gate.suggestion else (),
        "Sweeps": (
            sweep_report.markdown(sweep, level=3, folder=f"{sweep.subject}/")
            for sweep in gate.sweeps or ()
        ),
        "Missing evidence": _missing(of("inconclusive")),
        "Waived regressions": _findings(of("regressed", waived=True), gate, workloads),
        "Fixed": _by_case(of("fixed"), "before"),
        "Workarounds that can now go": (
            f"- {code_span(name)}: {code_span(_workaround(workloads[name]))}"
            for name in gate.workarounds_to_drop
        ),
        "Still broken": _by_case(of("still-broken"), "now"),
        "Packages that changed": _packages(gate),
        "Waivers not applied": [
            *(f"- {_waiver(waiver)}: it has expired" for waiver in gate.expired_waivers),
            *(f"- {_waiver(waiver)}: no regression needs it" for waiver in gate.unused_waivers),
        ],
        "Skipped": _by_reason(gate.skipped or {}),
        "Not covered": _by_reason(gate.not_covered),
    }
    lines = [*_opening(gate), *(f"\n{line}" for line in summary.reuse(run))]
    for heading, body in sections.items():
        if text := "\n".join(body).strip():
            lines += ["", f"## {heading}", "", text]
    return "\n".join(lines) + "\n"


def first_results(changes: Sequence[CellChange]) -> Iterator[str]:
    """Lines on the scripts, for the user who would otherwise wait for the cases."""
    for name, own in _grouped(changes, "case").items():
        kinds = _grouped(own, "kind")
        worst = next(kind for kind in _WORST_FIRST if kind in kinds)
        why = "" if worst == "unchanged" else f": {textwrap.shorten(kinds[worst][0].reason, 300)}"
        yield f"Script {name}: {worst}{why}"


def _opening(gate: Gate) -> Iterator[str]:
    yield f"# Upgrade {_HEADINGS[gate.decision]}\n"
    skipped = gate.skipped or {}
    compared = [change for change in gate.changes if change.case not in skipped]
    counts = Counter(change.kind for change in compared)
    tally = ", ".join(f"{counts[kind]} {kind}" for kind in get_args(Class) if counts[kind])
    where = summary.devices_in_words(gate.device_kind)
    nothing = "nothing had to be compared" if skipped else "nothing could be compared"
    yield (
        f"From {code_span(gate.baseline.reference)} to {code_span(gate.candidate.reference)}, "
        f"on {where}: {tally or nothing}."
    )
    if cells := [change for change in compared if change.variant != REFERENCE]:
        names = _grouped(cells, "case")
        yield f"Cases and scripts compared: {len(names)}, on {_devices(cells)}."
    for reason, count in Counter(skipped.values()).items():
        yield f"Cases skipped on the candidate, each because {reason}: {count}."
    if excused := {c.case for c in gate.changes if c.kind == "regressed" and not gate.counts(c)}:
        yield f"Cases that regressed and do not block, as `block-on` is `used`: {len(excused)}."
    if gate.sweeps:
        new = sum(len(sweep.findings) for sweep in gate.sweeps)
        yield f"Findings of the sweeps that the baseline does not have: {new}."
    if gate.baseline.stack == gate.candidate.stack and gate.changes:
        yield "\nThe two are one stack, so each cell ran once."
    for name, side in (("baseline", gate.baseline), ("candidate", gate.candidate)):
        if side.forced:
            conflict = code_span(side.forced)
            yield f"\nA pin of the {name} was forced against a requirement: {conflict}"
        for note in side.notes or ():
            yield f"\nOn the {name}'s file: {code_span(note)}"


def _grouped(changes: Iterable[CellChange], field: str) -> dict[str, list[CellChange]]:
    return grouped(changes, attrgetter(field))


def _devices(changes: Iterable[CellChange]) -> str:
    counts = sorted({change.devices for change in changes})
    return "1 device" if counts == [1] else f"{', '.join(map(str, counts))} devices"


def _where(changes: Sequence[CellChange]) -> str:
    variants = _grouped(changes, "variant").items()
    return "; ".join(f"{code_span(variant)} on {_devices(alike)}" for variant, alike in variants)


def _findings(
    changes: Sequence[CellChange], gate: Gate, workloads: Mapping[str, Workload]
) -> Iterator[str]:
    for name, own in _grouped(changes, "case").items():
        case = workloads[name]
        yield f"### {code_span(name)}\n"
        if isinstance(case, Case):
            yield f"{code_span(case.spec.title)}\n"
            if why := (gate.concerns or {}).get(name):
                yield f"Why it concerns you: {code_span(why)}\n"
        for reason, alike in _grouped(own, "reason").items():
            yield f"- {_where(alike)}: {code_span(reason)}"
        for waiver in dict.fromkeys(change.waiver for change in own if change.waiver):
            yield f"- waived: {_waiver(waiver)}"
        yield f"\n{_advice(case, own, gate, workloads)}\n\nRerun: {code_span(own[0].rerun)}\n"


def _the_rest(
    changes: Sequence[CellChange], gate: Gate, workloads: Mapping[str, Workload]
) -> Iterator[str]:
    if changes and gate.concerns is not None:
        effect = "They do not block." if gate.block_on == "used" else "They block all the same."
        yield f"Your scripts were not seen to use what these are about. {effect}\n"
    yield from _findings(changes, gate, workloads)


def _suggestion(suggestion: Suggestion) -> Iterator[str]:
    last = suggestion.tried[-1] if suggestion.tried else None
    if suggestion.problem:
        yield f"No release was tried: {code_span(suggestion.problem)}"
    elif last is None:
        yield "No package that changed has another release to try."
    elif last.decision == "approve":
        pin = code_span(f"{last.package}=={last.release}")
        yield f"{pin} is approved in the candidate's place. Tried, the nearest first:\n"
    else:
        yield "None of these releases passes in the candidate's place:\n"
    for trial in suggestion.tried:
        result = _HEADINGS[trial.decision] if trial.decision else "not gated"
        why = f": {code_span(trial.reason)}" if trial.reason else ""
        report = f" ({code_span(f'{trial.folder}/gate.md')})" if trial.folder else ""
        yield f"- {code_span(f'{trial.package}=={trial.release}')} is {result}{why}{report}"
    if suggestion.untried and last and last.decision != "approve":
        yield f"\nNot tried: {', '.join(map(code_span, suggestion.untried))}."


def _advice(
    case: Workload, own: Sequence[CellChange], gate: Gate, workloads: Mapping[str, Workload]
) -> str:
    """Names the workaround for a regression, if one is known."""
    if not isinstance(case, Case):
        names = dict.fromkeys(name for change in own for name in change.matches or ())
        lines = [
            f"As in {code_span(n)}, whose workaround is: {code_span(_workaround(workloads[n]))}"
            for n in names
        ]
        return "\n\n".join(lines) or "Workaround: none is known."
    fixes = {c.after for c in gate.changes if (c.case, c.variant) == (case.name, "fixed")}
    moved = any(change.variant == REFERENCE for change in own)
    if case.spec.kind == "guard" or moved or not fixes <= {"passed", "vanished"}:
        return "Workaround: none is known to work on the candidate."
    folder = [] if case.is_built_in else ["--cases", display_path(case.folder.parent)]
    return (
        f"Workaround, which works on the candidate: {code_span(_workaround(case))} "
        f"{code_span(shlex.join(['replicheck', 'show', case.name, *folder]))} has the diff."
    )


def _workaround(case: Workload) -> str:
    """The first paragraph of the docstring of its fixed.py."""
    try:
        docstring = ast.get_docstring(ast.parse((case.folder / "fixed.py").read_bytes()))
    except (SyntaxError, ValueError):
        docstring = None
    return (docstring or "See fixed.py.").split("\n\n")[0]


def _missing(changes: Sequence[CellChange]) -> Iterator[str]:
    for reason, alike in _grouped(changes, "reason").items():
        names = ", ".join(map(code_span, _grouped(alike, "case")))
        yield f"- {names}: {code_span(reason)} Rerun: {code_span(alike[0].rerun)}"


def _by_case(changes: Sequence[CellChange], when: str) -> Iterator[str]:
    for name, own in _grouped(changes, "case").items():
        reason = textwrap.shorten(own[0].reason, 200)
        yield f"- {code_span(name)} ({_where(own)}), {when}: {code_span(reason)}"


def _packages(gate: Gate) -> Iterator[str]:
    for change in gate.packages:
        versions = (code_span(v) if v else "absent" for v in (change.before, change.after))
        yield f"- {code_span(change.name)}: {' to '.join(versions)}"
    if not gate.packages:
        yield (
            "None." if gate.baseline.stack == gate.candidate.stack else "None has another version."
        )


def _scripts(gate: Gate, run: Run, workloads: Mapping[str, Workload]) -> Iterator[str]:
    for name, workload in workloads.items():
        if isinstance(workload, Case):
            continue
        own = [change for change in gate.changes if change.case == name]
        classes = (f"{kind} ({_where(alike)})" for kind, alike in _grouped(own, "kind").items())
        yield f"- {code_span(name)}: {', '.join(classes) or 'not run'}"
        saved = (c for c in own if c.variant == CHECKPOINT and c.kind == "unchanged")
        for reason, alike in _grouped(saved, "reason").items():
            yield f"  - Checkpoint, read on {_devices(alike)}: {code_span(reason)}"
        for heading, lines in notes_by_heading(run, name).items():
            yield f"  - {heading}: {', '.join(map(code_span, lines))}"


def _waiver(waiver: Waiver) -> str:
    return f"{code_span(waiver.case)} until {waiver.expires}, {code_span(waiver.reason)}"


def _by_reason(reasons: Mapping[str, str]) -> Iterator[str]:
    for reason, alike in grouped(reasons, reasons.__getitem__).items():
        yield f"- {', '.join(map(code_span, alike))}: {code_span(reason)}"
