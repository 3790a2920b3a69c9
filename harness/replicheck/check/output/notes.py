"""The caveats, and what was not reached, adjusted or changed, for one script of a run."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path

from replicheck.judge.difference_text import listed
from replicheck.model.finding import Finding
from replicheck.model.outcome import Evidence, Outcome
from replicheck.model.sandbox import SandboxReport
from replicheck.record.run_json import FileChanges, Run
from replicheck.support.grouping import grouped
from replicheck.support.paths import display_path

_LISTED_FILES = 20
_MOST_CHANGES = 200  # in the record of a cell


def notes_by_heading(run: Run, script: str) -> dict[str, list[str]]:
    """Collects the script's notes by heading, and leaves out the empty headings."""
    results = [cell.result for cell in run.cells if cell.case == script and cell.result]
    sections = {
        "Caveats": caveat_lines([caveat for result in results for caveat in result.caveats]),
        "Not reached": not_reached(run, script),
        "Adjusted": adjusted(run, script),
    }
    reports = _sandbox_reports(run, script)
    blocked = dict.fromkeys(address for report in reports for address in report.blocked)
    sections["Addresses that it could not reach without --network"] = _first_of(list(blocked))
    if changes := (run.changed_files or {}).get(script):
        sections["Changes to files that were discarded"] = _files(changes.discarded or {})
        sections["Changes to files that were refused"] = _with_reasons(changes.refused or {})
        sections["Changes to files that stay"] = _files(changes.files)
        if not changes.complete:
            sections["Changes to files that stay"].append("any that it made with no sandbox")
    return {heading: lines for heading, lines in sections.items() if lines}


def caveat_lines(caveats: Sequence[Finding]) -> list[str]:
    """One line for each kind of caveat, with its measure on the most devices."""
    lines = []
    for alike in grouped(caveats, lambda caveat: (caveat.kind, caveat.cause)).values():
        caveat = max(alike, key=lambda caveat: caveat.devices)
        case = f" See `replicheck show {caveat.case}`." if caveat.case else ""
        lines.append(f"on {caveat.devices} devices, {caveat.text}. Remedy: {caveat.remedy}.{case}")
    return lines


def not_reached(run: Run, script: str) -> list[str]:
    """What was not reached. A line that holds for only some device counts names them."""
    cells = [cell for cell in (*run.references, *run.cells) if cell.case == script]
    notes = (cell.outcome.script for cell in cells if cell.outcome.script)
    lines = [line for note in notes for line in note.not_reached]
    judged = [(cell.devices, cell.result) for cell in cells if cell.result and cell.devices > 1]
    gaps = ((devices, line) for devices, result in judged for line in result.not_reached)
    for line, alike in grouped(gaps, lambda gap: gap[1]).items():
        counts = sorted({devices for devices, _ in alike})
        is_everywhere = len(counts) == len({devices for devices, _ in judged})
        where = "" if is_everywhere else f" (on {', '.join(map(str, counts))} devices)"
        lines.append(line + where)
    return list(dict.fromkeys(lines))


def adjusted(run: Run, script: str) -> list[str]:
    notes = (cell.outcome.script for cell in (*run.references, *run.cells) if cell.case == script)
    return sorted({line for note in notes if note for line in note.adjusted})


def never_called(runs: Iterable[Evidence]) -> list[str]:
    """The compiled functions that none of these runs came to."""
    ended = [run.trace for run in runs if run.outcome.kind == "returned"]
    return sorted(set.intersection(*(set(trace.uncalled) for trace in ended))) if ended else []


def outcome_of_all(
    own: Evidence, others: Sequence[Evidence], is_covered: bool, uncalled: Sequence[str]
) -> Outcome:
    """Returns a run's outcome, with what the other runs on its devices changed or never reached.

    `is_covered` says that the job was compared whole, so that no skipped step is worth naming.
    """
    outcome, runs = own.outcome, (own, *others)
    if outcome.sandbox:
        reports = [run.outcome.sandbox for run in runs if run.outcome.sandbox]
        discarded = {path: how for r in reports for path, how in r.discarded.items()}
        merged = {
            "discarded": dict(
                islice({**discarded, **outcome.sandbox.discarded}.items(), _MOST_CHANGES)
            ),
            "refused": {path: why for r in reports for path, why in r.refused.items()},
            "kept": tuple(dict.fromkeys(path for r in reports for path in r.kept)),
            "blocked": tuple(dict.fromkeys(address for r in reports for address in r.blocked)),
        }
        outcome = outcome.model_copy(update={"sandbox": outcome.sandbox.model_copy(update=merged)})
    if outcome.script:
        lines = [] if is_covered else list(outcome.script.not_reached)
        lines += [f"compiled functions that never ran: {listed(uncalled)}"] if uncalled else []
        summary = outcome.script.model_copy(update={"not_reached": tuple(lines)})
        outcome = outcome.model_copy(update={"script": summary})
    return outcome


def file_changes(run: Run, script: str) -> FileChanges:
    """Sums up what the sandboxes of all the script's runs reported."""
    reports = _sandbox_reports(run, script)
    return FileChanges(
        files={path: "created" for report in reports for path in report.kept},
        complete=all(report.means != "none" for report in reports),
        discarded={path: how for r in reports for path, how in r.discarded.items()} or None,
        refused={path: why for r in reports for path, why in r.refused.items()} or None,
    )


def _sandbox_reports(run: Run, script: str) -> list[SandboxReport]:
    cells = (cell for cell in (*run.references, *run.cells) if cell.case == script)
    return [cell.outcome.sandbox for cell in cells if cell.outcome.sandbox]


def _files(files: Mapping[str, str]) -> list[str]:
    return _first_of([f"{how} {display_path(Path(path))}" for path, how in files.items()])


def _with_reasons(files: Mapping[str, str]) -> list[str]:
    return _first_of([f"{display_path(Path(path))}: {reason}" for path, reason in files.items()])


def _first_of(lines: list[str]) -> list[str]:
    if len(lines) <= _LISTED_FILES:
        return lines
    return [*lines[:_LISTED_FILES], f"and {len(lines) - _LISTED_FILES} more, listed in run.json"]
