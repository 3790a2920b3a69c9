"""Puts a sweep in words: for the terminal, and as Markdown."""

from collections.abc import Iterator

from replicheck.judge.difference_text import listed
from replicheck.model.frameworks import FRAMEWORKS
from replicheck.record import summary
from replicheck.record.sweep_json import STATUS_WORDS, Finding, Sweep
from replicheck.support.text import code_span, counted

FILE = "sweep.md"


def subject(sweep: Sweep) -> str:
    versions = (f"{name} {sweep.packages[name]}" for name in FRAMEWORKS[sweep.suite].packages)
    where = summary.devices_in_words(sweep.device_kind)
    return f"{sweep.suite} on {', '.join(versions)}: 1 against {sweep.devices} {where}"


def shown(sweep: Sweep) -> list[Finding]:
    return [finding for finding in sweep.findings if finding.is_new or not sweep.only_new]


def others(finding: Finding) -> list[str]:
    """Returns lines about the other programs of a finding's group, and cases that explain it."""
    lines = [f"a known case: replicheck show {name}" for name in finding.matches]
    if finding.waiver:
        lines.append(f"waived until {finding.waiver.expires}: {finding.waiver.reason}")
    if rest := [member for member in finding.members if member != finding.title]:
        lines.append(f"also: {listed([f'[{member}]' for member in rest])}")
    return lines


def totals(sweep: Sweep) -> Iterator[str]:
    """Sentences on what ran and what was compared. They hold no text of the framework's."""
    if not (sweep.finished and sweep.coverage):
        yield "The sweep has not ended, so it shows nothing."
        return
    yield (
        f"{sweep.first_pass.programs} programs ran in the first pass, and "
        f"{sweep.combinations.programs} random ones with the seed {sweep.seed}."
    )
    counts = [
        f"{sweep.programs[s]} {words}" for s, words in STATUS_WORDS.items() if s in sweep.programs
    ]
    if failed := sum(finding.programs for finding in sweep.findings):
        counts.insert(0, f"{failed} are in a finding")
    if counts:
        yield f"Of those, {', '.join(counts)}."
    coverage = sweep.coverage
    total = len(coverage.covered) + len(coverage.not_covered)
    if total:
        what = "operations" if sweep.suite == "jax" else "classes"
        rest = "; sweep.json says why not the others" if coverage.not_covered else ""
        yield f"Compared: {len(coverage.covered)} of {total} {what} ({coverage.share:.1%}){rest}."
    for sentence in coverage.not_compared:
        yield f"Not compared: {sentence}"


def conclusion(sweep: Sweep) -> str:
    decision = sweep.decision
    lacking = [item.reason for item in decision.items if item.status == "missing"]
    new = sum(finding.is_new for finding in sweep.findings)
    if decision.result == "missing":
        return f"Inconclusive: {lacking[0]}"
    if not sweep.findings:
        text = "No new finding" if sweep.baseline else "No finding"
    elif sweep.only_new:
        old = len(sweep.findings) - new
        text = f"{counted(new, 'new finding')}; {old} known from a case or an earlier sweep"
    else:
        known = sum(bool(finding.matches) for finding in sweep.findings)
        text = counted(len(sweep.findings), "finding")
        text += f", {known} of them known from a case" if known else ""
    return f"{text}. Evidence is missing too: {lacking[0]}" if lacking else f"{text}."


def markdown(sweep: Sweep, level: int = 1, folder: str = "") -> str:
    """The report. `folder` leads from the reader's place to the sweep's."""
    lines = [f"{'#' * level} Sweep of {subject(sweep)}", "", code_span(conclusion(sweep)), ""]
    for finding in shown(sweep):
        lines.append(f"- **{finding.symptom}**: {code_span(finding.title)}")
        details = [finding.details, *others(finding), f"python {folder}{finding.script}"]
        lines += (f"  - {code_span(line)}" for line in details)
    lines += ["", *totals(sweep), "", f"Rerun: {code_span(sweep.command)}"]
    return "\n".join(lines).replace("\n\n\n", "\n\n") + "\n"
