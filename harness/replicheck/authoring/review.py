"""The checks of `verify`: on a case's files, and on a run of all its cells."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from replicheck.catalog.case import Case
from replicheck.catalog.patterns import GAP, literal_texts
from replicheck.catalog.readme import SECTIONS, read_readme, sections
from replicheck.model.cell import Cell
from replicheck.model.expectation import Crashes, Diverges, Raises
from replicheck.model.verdict import FINDINGS, STATES
from replicheck.record.run_json import CellRecord
from replicheck.support.grouping import grouped
from replicheck.support.paths import display_path

Result = tuple[Cell, CellRecord]
Status = Literal["ok", "note", "failed", "unknown"]

_PLACEHOLDER = re.compile(r"\b(?:TODO|FIXME)\b")
_ENOUGH_LETTERS = 12
_WIDEST_BAND = 2
# Faults that are no multi-device bug. A pattern that takes one of them would take a typo too.
_OTHER_FAULTS = (
    "name 'model' is not defined",
    "'NoneType' object has no attribute 'shape'",
    "module 'keras' has no attribute 'layer'",
    "fit() got an unexpected keyword argument 'epoch'",
    "step() missing 1 required positional argument: 'batch'",
    "unsupported operand type(s) for +: 'int' and 'str'",
    "list index out of range",
    "[Errno 2] No such file or directory: 'data.npy'",
    "Graph execution error:\n\nDetected at node dense/MatMul defined at (most recent call last):",
    "Exception encountered when calling Dense.call().\n\nArguments received by Dense.call():",
    'in user code:\n\nTraceback (most recent call last):\n  File "repro.py", line 1, in <module>',
    "Fatal Python error: Aborted\n\nCurrent thread 0x00007f00 (most recent call first):",
)


@dataclass(frozen=True)
class ReviewItem:
    """One line of a review."""

    name: str
    status: Status
    text: str


def review(
    case: Case,
    results: Sequence[Result],
    references: Sequence[CellRecord],
    empty: Collection[str] = (),
) -> list[ReviewItem]:
    """Checks a case by its run. `empty` are the ids of the cells that recorded nothing."""
    ran = [(cell, record) for cell, record in results if record.verdict != "skipped"]
    repros = [(cell, record) for cell, record in ran if cell.variant.startswith("repro")]
    checks = [*_missing_evidence(results, references)]
    if case.spec.kind != "guard":
        checks += [*_repro(case, ran, empty), *_control(case, repros, empty)]
    checks += [*_fix(ran, references, empty), *_repeats(ran)]
    return [*checks, *_patterns(case, ran), *_text(case)]


def exit_code(checks: Sequence[ReviewItem]) -> int:
    """1 if a check failed, or else 3 if one lacks evidence, or else 0."""
    statuses = {check.status for check in checks}
    if "failed" in statuses:
        return 1
    if "unknown" in statuses:
        return 3
    return 0


def _place(record: CellRecord) -> str:
    return f"{record.variant}.py on {record.devices} {record.device_kind} of {record.stack}"


def _describe_first(records: Sequence[CellRecord], empty: Collection[str] = ()) -> str:
    more = f" (and {len(records) - 1} more)" if len(records) > 1 else ""
    first = records[0]
    advice = "; call replicheck_probe.record(name, value)" if first.id in empty else ""
    return f"{_place(first)}{more} is {first.verdict}: {first.reason}{advice}"


def _missing_evidence(
    results: Sequence[Result], references: Sequence[CellRecord]
) -> Iterator[ReviewItem]:
    # A stack that this host cannot run is a part of the case that nobody has looked at.
    missing = [r for cell, r in results if r.verdict == "error" or cell.stack.unavailable]
    missing += [r for r in references if r.verdict == "error"]
    if missing:
        yield ReviewItem("evidence", "unknown", _describe_first(missing))


def _repro(case: Case, ran: Sequence[Result], empty: Collection[str]) -> Iterator[ReviewItem]:
    """Checks that the repro fails as case.toml declares."""
    records = [r for cell, r in ran if not cell.variant.startswith("fixed")]
    shown_by = [r for r in records if r.verdict == "reproduced" and r.variant.startswith("repro")]
    if wrong := [r for r in records if r.verdict in ("broken", "changed", "vanished")]:
        text = _describe_first(wrong, empty)
        if wrong[0].verdict != "vanished" and wrong[0].id not in empty:
            text += ". If that is the bug, `verify --record` declares it"
        yield ReviewItem("repro", "failed", text)
    elif shown_by:
        yield ReviewItem("repro", "ok", f"fails as declared in {len(shown_by)} cells")
    elif records and all(r.verdict in STATES for r in records):
        yield ReviewItem("repro", "failed", "repro.py never fails, so the case shows no bug")
    else:
        yield ReviewItem("repro", "unknown", "repro.py was not seen to fail as declared")
    for i, expectation in enumerate(case.spec.expect):
        if ran and not any(cell.symptom is expectation.symptom for cell, _ in ran):
            untried = f"expect[{i}] covers no cell that ran"
            yield ReviewItem("repro", "note", f"{untried}, so nothing shows that it holds")


def _control(case: Case, repros: Sequence[Result], empty: Collection[str]) -> Iterator[ReviewItem]:
    """Checks that the repro works on one device.

    It compares within one script and stack, since another release may well fail on one device.
    """
    groups = grouped((r for _, r in repros), lambda r: (r.variant, r.stack)).values()
    states = [
        {r.devices: None if r.id in empty else STATES.get(r.verdict) for r in group}
        for group in groups
    ]
    failing = [by_count for by_count in states if "fails" in by_count.values()]
    if any(by_count.get(1) == "works" for by_count in failing):
        yield ReviewItem("control", "ok", "one device works and several fail: a multi-device bug")
    elif any(1 in by_count and by_count[1] is None for by_count in failing):
        yield ReviewItem("control", "unknown", "one device gave no result to go by")
    elif failing:
        behaviour = "fails on one device too" if 1 in failing[0] else "never runs on one device"
        if reason := case.spec.one_device_reason.strip():
            yield ReviewItem("control", "note", f"it {behaviour}: {reason}")
        else:
            advice = "If it is one all the same, say why in one_device_reason"
            yield ReviewItem(
                "control", "failed", f"it {behaviour}: not a multi-device bug. {advice}"
            )


def _fix(
    ran: Sequence[Result], references: Sequence[CellRecord], empty: Collection[str]
) -> Iterator[ReviewItem]:
    """Checks that the fix agrees with the reference on several devices."""
    fixes = [r for cell, r in ran if cell.variant.startswith("fixed")]
    passed = {(r.stack, r.devices) for r in fixes if r.verdict == "passed"}
    wrong = [r for r in (*references, *fixes) if r.verdict in FINDINGS and r.verdict != "flaky"]
    excused = [r for r in fixes if r.verdict == "reproduced" and (r.stack, r.devices) not in passed]
    if wrong or excused:
        yield ReviewItem("fix", "failed", _describe_first(wrong or excused, empty))
    elif any(count > 1 for _, count in passed):
        yield ReviewItem("fix", "ok", f"agrees with the reference in {len(passed)} cells")
    elif fixes and all(r.verdict == "passed" for r in fixes):
        yield ReviewItem("fix", "failed", "fixed.py never runs on several devices")
    else:
        yield ReviewItem("fix", "unknown", "fixed.py was not seen to work on several devices")


def _repeats(ran: Sequence[Result]) -> Iterator[ReviewItem]:
    if flaky := [r for _, r in ran if r.verdict == "flaky"]:
        yield ReviewItem("repeats", "failed", _describe_first(flaky))
    elif counts := [len(r.repeats) for _, r in ran if r.repeats and r.verdict != "error"]:
        yield ReviewItem("repeats", "ok", f"{min(counts)} runs of each cell agree")


def _patterns(case: Case, ran: Sequence[Result]) -> Iterator[ReviewItem]:
    problems = []
    for i, expectation in enumerate(case.spec.expect):
        symptom = expectation.symptom
        messages = [r.outcome.message for cell, r in ran if cell.symptom is symptom]
        if problem := why_too_loose(symptom, messages):
            problems.append(ReviewItem("patterns", "failed", f"expect[{i}]: {problem}"))
    yield from problems
    if case.spec.expect and not problems:
        yield ReviewItem("patterns", "ok", "each is specific")


def why_too_loose(symptom: object, messages: Sequence[str] = ()) -> str | None:
    """Says why the symptom would also match other failures, or returns None if it is specific.

    `messages` are those that were observed. A short pattern is fine if it is one of them, whole.
    """
    if isinstance(symptom, Diverges) and symptom.by:
        if symptom.by[1] > _WIDEST_BAND * symptom.by[0]:
            return f"by = {list(symptom.by)} takes almost any wrong value; narrow it"
    elif isinstance(symptom, Raises | Crashes):
        for fault in _OTHER_FAULTS:
            if re.search(symptom.match, fault):
                other = fault.splitlines()[0]
                return f"'{symptom.match}' is too loose: it also matches \"{other}\""
        for form in literal_texts(symptom.match):
            is_whole = any(form.strip() == message.strip() for message in messages)
            if (
                len(re.findall(r"[^\W\d]", form.replace(GAP, ""))) < _ENOUGH_LETTERS
                and not is_whole
            ):
                return f"'{symptom.match}' is too loose: quote more of the real message"
    return None


def _text(case: Case) -> Iterator[ReviewItem]:
    """Checks for placeholders, missing README sections, and scripts that raise by themselves."""
    scripts = sorted(case.folder.rglob("*.py"))
    left = []
    for path in (case.file, *case.folder.glob("*.md"), *scripts):
        lines = enumerate(path.read_text("utf-8", "replace").splitlines(), 1)
        if numbers := [str(number) for number, line in lines if _PLACEHOLDER.search(line)]:
            left.append(f"{path.relative_to(case.folder)}:{','.join(numbers)}")
    readme = sections(read_readme(case))
    left += [f'the README\'s empty "{name}"' for name in SECTIONS if readme.get(name) == ""]
    if left:
        yield ReviewItem("text", "failed", f"placeholders are left: {'; '.join(left)}")
    else:
        yield ReviewItem("text", "ok", "no placeholder is left")
    if absent := [name for name in SECTIONS if name not in readme]:
        yield ReviewItem("text", "note", f"README.md has no section {', '.join(absent)}")
    for path in scripts:
        try:
            nodes = ast.walk(ast.parse(path.read_bytes()))
        except SyntaxError as error:
            yield ReviewItem("text", "failed", f"{display_path(path)}:{error.lineno}: {error.msg}")
            continue
        if own := [node.lineno for node in nodes if isinstance(node, ast.Raise | ast.Assert)]:
            problem = "raises by itself; the documented error must be the framework's"
            yield ReviewItem("text", "note", f"{display_path(path)}:{min(own)} {problem}")
