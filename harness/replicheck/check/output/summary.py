"""Makes the content of check.json from the record of a check."""

from replicheck.check.output.notes import adjusted, not_reached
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
