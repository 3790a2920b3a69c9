"""`gate`: runs workloads on two stacks, decides, and writes gate.json and gate.md."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from replicheck.catalog.case import Case
from replicheck.catalog.waivers import Waiver
from replicheck.execute.options import PLACEMENT, RunOptions
from replicheck.model.cell import Cell, stacks_of, unique, workloads_of
from replicheck.model.decision import Decision
from replicheck.model.stack import Stack
from replicheck.model.workload import Workload
from replicheck.record import gate_json
from replicheck.record.decisions import decision_of, read_gate
from replicheck.record.run_json import Request, Run
from replicheck.run import rerun
from replicheck.run.request import RunPlan, resolver_for
from replicheck.run.session import open_session
from replicheck.support.errors import BadInput
from replicheck.support.paths import display_path, write_atomically
from replicheck.support.progress import Progress
from replicheck.sweep.plan import SweepPlan
from replicheck.upgrade import cell_pairs, checkpoints, gate_decision, gate_report, gate_sweeps


@dataclass(frozen=True)
class GatePlan:
    stacks: tuple[Stack, Stack]  # the baseline and the candidate
    cells: Sequence[Cell]  # as on the baseline
    not_covered: Mapping[str, str]
    waivers: Sequence[Waiver]
    named: Sequence[Workload]  # all that the report may name
    request: Request  # kept for `run --failed`
    options: RunOptions
    sweeps: Sequence[SweepPlan] = ()


@dataclass(frozen=True)
class GateResult:
    decision: Decision
    report: str  # in Markdown
    report_file: Path
    run: Run


def plan_gate(
    stacks: tuple[Stack, Stack],
    workloads: Sequence[Workload],
    devices: Sequence[int],
    waivers: Sequence[Waiver],
    known_cases: Sequence[Case],
    cases_folder: Path | None,
    options: RunOptions,
) -> GatePlan:
    """Plans each workload that can run on both stacks. A script runs on one device too."""
    cells: list[Cell] = []
    not_covered: dict[str, str] = {}
    for workload in workloads:
        counts = devices if isinstance(workload, Case) else sorted({1, *devices})
        own, left_out = gate_decision.coverage([workload], stacks, counts, options.device_kind)
        cells += own
        not_covered |= left_out
    request = Request(
        cases=str(cases_folder.absolute()) if cases_folder else None,
        **{name: getattr(options, name) for name in PLACEMENT},
    )
    named = [*known_cases, *workloads]
    reusing = replace(options, may_reuse=True)
    return GatePlan(stacks, cells, not_covered, waivers, named, request, reusing)


def plan_gate_again(plan: RunPlan) -> GatePlan | None:
    """For `run --failed`: plans the cases that kept a gate from approving, if there are any.

    A plain run could not say whether they still do: a regression may be just what its case expects.
    """
    assert plan.earlier
    earlier, folder = plan.earlier
    decided = read_gate(earlier, folder)
    items = decision_of(earlier, folder).items
    if decided and any(sweep.decision.result != "ok" for sweep in decided.sweeps or ()):
        raise BadInput(f"--failed: cannot repeat a gate's sweep; to repeat it: {earlier.command}")
    names = {item.subject for item in items if item.needs_attention and item.cell_id}
    if not (decided and names):
        return None
    records = [cell for cell in earlier.cells if cell.case in names]
    cells = rerun.replanned(records, earlier, folder, resolver_for(plan.request), plan.options)
    stacks = {stack.name: stack for stack in stacks_of(cells)}
    if not {decided.baseline.stack, decided.candidate.stack} <= stacks.keys():
        raise BadInput(f"{display_path(folder)}: its gate.json and run.json are not of one gate")
    before, after = stacks[decided.baseline.stack], stacks[decided.candidate.stack]
    waivers = dict.fromkeys(c.waiver for c in decided.changes if c.waiver and c.case in names)
    return GatePlan(
        stacks=(before, after),
        cells=[cell for cell in cells if cell.stack is before],
        not_covered={},
        waivers=list(waivers),
        named=workloads_of(cells),
        request=plan.request,
        options=plan.options,
    )


def run_gate(plan: GatePlan, progress: Progress) -> GateResult:
    on_both = unique(replace(cell, stack=stack) for stack in plan.stacks for cell in plan.cells)
    with open_session(plan.options, progress, kind="gate", request=plan.request) as session:
        # One that is left from another gate would pass for this one's, were this one killed.
        (session.store.folder / gate_json.FILE).unlink(missing_ok=True)
        session.run(on_both)
        of_scripts = [cell for cell in plan.cells if not isinstance(cell.workload, Case)]
        crossing = checkpoints.cross(of_scripts, plan.stacks, session, progress)
        sweeps = [gate_sweeps.run(sweep, session, progress) for sweep in plan.sweeps]
    store, today = session.store, datetime.now(UTC).date()
    pairs = list(cell_pairs.read_pairs(store, plan.cells, *plan.stacks))
    gate = gate_decision.decide(
        plan.stacks,
        plan.options.device_kind,
        pairs,
        {**plan.not_covered, **crossing.not_covered},
        plan.waivers,
        today,
        sweeps,
        crossing.changes,
    )
    run = store.read()
    report = gate_report.report(gate, run, {workload.name: workload for workload in plan.named})
    write_atomically(store.folder / "gate.md", report)
    as_json = gate.model_dump_json(indent=1, by_alias=True, exclude_none=True)
    write_atomically(store.folder / gate_json.FILE, as_json + "\n")
    decision = gate_json.decision_of(gate)
    store.write_junit(decision)
    return GateResult(decision, report, store.folder / "gate.md", run)
