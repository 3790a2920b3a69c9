"""Writes the gate's report in Markdown. Text that is not ours is put in code spans to escape it."""

import shlex
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter

from replicheck.catalog.case import Case
from replicheck.catalog.waivers import Waiver
from replicheck.check.output.notes import notes_by_heading
from replicheck.model.frameworks import FRAMEWORK_PACKAGES
from replicheck.model.workload import CHECKPOINT, REFERENCE, Workload
from replicheck.record import summary
from replicheck.record.gate_json import CellChange, Class, Gate, KnownBug, Suggestion
from replicheck.record.run_json import Run
from replicheck.support.grouping import grouped
from replicheck.support.paths import display_path
from replicheck.support.text import code_span
from replicheck.sweep import report as sweep_report
from replicheck.upgrade.gate_summary import DECISIONS, devices_of, opening, package_change

_ON_BASELINE = {
    "reproduces": "The baseline has it too.",
    "absent": "It is new.",
    "unknown": "It could not be tried on the baseline.",
}
_FROM_KERAS_2 = (
    "Workaround for the checkpoint: load it with Keras 2, which the `tf_keras` package installs "
    "beside Keras 3, and build the same model in Keras 3. For each innermost layer, copy the "
    "weights with `new.set_weights(old.get_weights())`; a whole model may list them in another "
    "order. Compare the predictions, and save. The optimizer's state starts anew. "
    "To serve a SavedModel, wrap it in `keras.layers.TFSMLayer`."
)


def report(gate: Gate, run: Run, workloads: Mapping[str, Workload]) -> str:
    """Writes the report. `workloads` has every workload that a change or a match names."""

    def of(kind: Class, waived: bool = False) -> list[CellChange]:
        return [c for c in gate.changes if c.kind == kind and bool(c.waiver) == waived]

    scripts = [name for name, workload in workloads.items() if not isinstance(workload, Case)]
    installed = {name for stack in run.stacks.values() for name in stack.packages}
    cases = (case for case in workloads.values() if isinstance(case, Case))
    foreign = {case.name for case in cases if not installed.issuperset(case.framework.packages)}
    known = {bug.case for bug in gate.known_bugs or ()}
    regressed = of("regressed")
    of_scripts = [c for c in regressed if not isinstance(workloads[c.case], Case)]
    of_cases = [c for c in regressed if c not in of_scripts]
    used = [c for c in of_cases if c.case in (gate.concerns or ())]
    rest = "Regressions" if gate.concerns is None else "Other regressions"
    sections = {
        "Scripts": [*_scripts(gate, run, workloads), "", *_findings(of_scripts, gate, workloads)],
        "Regressions that concern your scripts": _findings(used, gate, workloads),
        rest: _the_rest([c for c in of_cases if c not in used], gate, workloads),
        "Known bugs in the candidate": _known_bugs(gate),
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
        "Still broken": _by_case([c for c in of("still-broken") if c.case not in known], "now"),
        "Waivers not applied": [
            *(f"- {_waiver(waiver)}: it has expired" for waiver in gate.expired_waivers),
            *(f"- {_waiver(waiver)}: no regression needs it" for waiver in gate.unused_waivers),
        ],
        "Skipped": _by_reason(gate.skipped or {}),
        "Not covered": _by_reason(gate.not_covered),
        "Packages that changed": _packages(gate),
    }
    lines = [*opening(gate, scripts, foreign), *(f"\n{line}" for line in summary.reuse(run))]
    for heading, body in sections.items():
        if text := "\n".join(body).strip():
            lines += ["", f"## {heading}", "", text]
    return "\n".join(lines) + "\n"


def _grouped(changes: Iterable[CellChange], field: str) -> dict[str, list[CellChange]]:
    return grouped(changes, attrgetter(field))


def _where(changes: Sequence[CellChange]) -> str:
    variants = _grouped(changes, "variant").items()
    return "; ".join(f"{code_span(variant)} on {devices_of(alike)}" for variant, alike in variants)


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
        result = DECISIONS[trial.decision] if trial.decision else "not gated"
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
        keras = (p for p in gate.packages if p.name == "keras" and p.before and p.after)
        is_from_2 = any((p.before or "")[:2] == "2." != (p.after or "")[:2] for p in keras)
        if is_from_2 and any(change.variant == CHECKPOINT for change in own):
            lines.append(_FROM_KERAS_2)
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
    assert isinstance(case, Case)
    return case.workaround


def _missing(changes: Sequence[CellChange]) -> Iterator[str]:
    for reason, alike in _grouped(changes, "reason").items():
        names = ", ".join(map(code_span, _grouped(alike, "case")))
        yield f"- {names}: {code_span(reason)} Rerun: {code_span(alike[0].rerun)}"


def _by_case(changes: Sequence[CellChange], when: str) -> Iterator[str]:
    for name, own in _grouped(changes, "case").items():
        reason = textwrap.shorten(own[0].reason, 200)
        yield f"- {code_span(name)} ({_where(own)}), {when}: {code_span(reason)}"


def _packages(gate: Gate) -> Iterator[str]:
    yield from (f"- {package_change(p)}" for p in gate.packages if p.name in FRAMEWORK_PACKAGES)
    if others := [package_change(p) for p in gate.packages if p.name not in FRAMEWORK_PACKAGES]:
        yield from _folded(f"Other packages: {len(others)}", [", ".join(others)])
    if not gate.packages:
        yield (
            "None." if gate.baseline.stack == gate.candidate.stack else "None has another version."
        )


def _known_bugs(gate: Gate) -> Iterator[str]:
    bugs = gate.known_bugs or []
    if bugs:
        yield "These block only where a script or a case has regressed.\n"
    yield from (_known_bug(bug) for bug in bugs if bug.concerns or gate.concerns is None)
    if others := [_known_bug(b) for b in bugs if not b.concerns and gate.concerns is not None]:
        yield from _folded(f"In features that no script was seen to use: {len(others)}", others)


def _known_bug(bug: KnownBug) -> str:
    words = [f"- {code_span(bug.case)}: {code_span(bug.title)}.", _ON_BASELINE[bug.on_baseline]]
    if bug.concerns:
        words.append(f"It concerns you, as {code_span(bug.concerns)}.")
    workaround = code_span(bug.workaround) if bug.workaround else "none is known to work."
    return " ".join([*words, f"Workaround: {workaround}"])


def _folded(title: str, lines: Sequence[str]) -> list[str]:
    return [f"\n<details><summary>{title}</summary>\n", *lines, "\n</details>"]


def _scripts(gate: Gate, run: Run, workloads: Mapping[str, Workload]) -> Iterator[str]:
    for name, workload in workloads.items():
        if isinstance(workload, Case):
            continue
        own = [change for change in gate.changes if change.case == name]
        classes = (f"{kind} ({_where(alike)})" for kind, alike in _grouped(own, "kind").items())
        yield f"- {code_span(name)}: {', '.join(classes) or 'not run'}"
        saved = (c for c in own if c.variant == CHECKPOINT and c.kind == "unchanged")
        for reason, alike in _grouped(saved, "reason").items():
            yield f"  - Checkpoint, read on {devices_of(alike)}: {code_span(reason)}"
        for heading, lines in notes_by_heading(run, name).items():
            yield f"  - {heading}: {', '.join(map(code_span, lines))}"


def _waiver(waiver: Waiver) -> str:
    return f"{code_span(waiver.case)} until {waiver.expires}, {code_span(waiver.reason)}"


def _by_reason(reasons: Mapping[str, str]) -> Iterator[str]:
    for reason, alike in grouped(reasons, reasons.__getitem__).items():
        yield f"- {', '.join(map(code_span, alike))}: {code_span(reason)}"
