"""Makes the content of check.json from the record of a check."""

from typing import get_args

from replicheck.check.output.notes import adjusted, not_reached
from replicheck.model.finding import Aspect
from replicheck.record.check_json import Answer, Check, DeviceCount
from replicheck.record.run_json import CellRecord, Run

_ANSWERS: dict[str, Answer] = {"ok": "agrees", "finding": "differs"}


def summary_of(run: Run) -> Check:
    """Sums up the record of a check."""
    first = run.cells[0]
    results = [cell.result for cell in run.cells if cell.result]
    versions: dict[str, str] = {}
    for cell in run.cells:
        versions |= cell.outcome.versions or {}
        if cell.outcome.script and cell.outcome.script.keras:
            versions["keras"] = cell.outcome.script.keras
    fewest = min(cell.devices for cell in run.cells if cell.verdict != "skipped") if results else 1
    fewest = fewest if any(reference.verdict == "skipped" for reference in run.references) else 1
    several = [cell.result for cell in run.cells if cell.result and cell.devices > fewest]
    named = dict.fromkeys(a for result in several for a in (*result.compared, *result.not_compared))
    lacking = {aspect for result in several for aspect in result.not_compared}
    compared = [aspect for aspect in get_args(Aspect) if aspect in named and aspect not in lacking]
    return Check(
        format=1,
        decision=_ANSWERS.get(run.own_decision.result, "inconclusive"),
        script=(run.scripts or {})[first.case],
        stack=run.stacks[first.stack].reference or first.stack,
        versions=versions,
        device_kind=first.device_kind,
        findings=[finding for result in results for finding in result.findings],
        caveats=[caveat for result in results for caveat in result.caveats],
        runs=[_device_count(cell) for cell in run.cells],
        reference_devices=fewest,
        compared=compared,
        not_compared=[a for a in get_args(Aspect) if a in named and a not in compared],
        not_reached=not_reached(run, first.case),
        adjusted=adjusted(run, first.case),
    )


def _device_count(cell: CellRecord) -> DeviceCount:
    return DeviceCount(
        devices=cell.devices,
        verdict=cell.verdict,
        reason=cell.reason,
        agreed=cell.result.agreed if cell.result and cell.devices > 1 else (),
        matches=tuple(cell.matches or ()),
        log=cell.log,
    )
