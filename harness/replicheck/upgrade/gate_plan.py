"""Plans a gate: which cells it has, and what it cannot cover."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from replicheck.catalog.case import Case
from replicheck.catalog.catalog import Catalog
from replicheck.catalog.settings import BlockOn
from replicheck.catalog.waivers import Waiver
from replicheck.execute.options import PLACEMENT, RunOptions
from replicheck.model.cell import Cell, stacks_of, workloads_of
from replicheck.model.stack import Stack
from replicheck.model.versions import unmet
from replicheck.model.workload import Workload
from replicheck.record.decisions import decision_of, read_gate
from replicheck.record.run_json import Request
from replicheck.run import rerun, selection
from replicheck.run.request import RunPlan, resolver_for
from replicheck.support.errors import BadInput
from replicheck.support.paths import display_path
from replicheck.sweep.plan import SweepPlan


@dataclass(frozen=True)
class GateRequest:
    """What the user asks of a gate, whatever its two stacks are."""

    workloads: Sequence[Workload]
    devices: Sequence[int]
    waivers: Sequence[Waiver] = ()
    known_cases: Sequence[Case] = ()  # to which a script's finding may point
    are_named: bool = False  # whether the user named the cases one by one
    block_on: BlockOn = "all"

    @property
    def by_name(self) -> dict[str, Workload]:
        """All that the report may name."""
        return {workload.name: workload for workload in (*self.known_cases, *self.workloads)}


@dataclass(frozen=True)
class GatePlan:
    asked: GateRequest
    stacks: tuple[Stack, Stack]  # the baseline and the candidate
    cells: Sequence[Cell]  # as on the baseline
    not_covered: Mapping[str, str]
    request: Request  # kept for `run --failed`
    options: RunOptions
    sweeps: Sequence[SweepPlan] = ()
    on_candidate_alone: Sequence[Cell] = ()  # of the cases that the baseline cannot run


def plan_gate(
    asked: GateRequest, stacks: tuple[Stack, Stack], catalog: Catalog, options: RunOptions
) -> GatePlan:
    request = Request(
        cases=None if catalog.is_built_in else str(catalog.cases_folder),
        with_built_in=catalog.with_built_in or None,
        **{name: getattr(options, name) for name in PLACEMENT},
    )
    empty = GatePlan(asked, stacks, (), {}, request, replace(options, may_reuse=True))
    return plan_for(empty, stacks[1])


def plan_for(plan: GatePlan, candidate: Stack) -> GatePlan:
    """Plans each workload that can run on this candidate, and says why any cannot be compared.

    A script runs on one device too.
    """
    stacks, devices = (plan.stacks[0], candidate), plan.asked.devices
    cells: list[Cell] = []
    alone: list[Cell] = []
    not_covered: dict[str, str] = {}
    for workload in plan.asked.workloads:
        counts = devices if isinstance(workload, Case) else sorted({1, *devices})
        before, after = (s.unavailable or unmet(workload.requires, s.packages) for s in stacks)
        stack = candidate if before else stacks[0]
        own = selection.plan([(workload, [stack])], (), counts, plan.options.device_kind)
        runnable = [cell for cell in own if not cell.skip_reason]
        if before and before == after:
            not_covered[workload.name] = f"neither side: {before}"
        elif before or after:
            sides = (("baseline", before), ("candidate", after))
            not_covered[workload.name] = "; ".join(f"{side}: {why}" for side, why in sides if why)
            alone += runnable if isinstance(workload, Case) and not after else ()
        elif not runnable:
            not_covered[workload.name] = str(own[0].skip_reason)
        else:
            cells += runnable
    return replace(
        plan,
        stacks=stacks,
        cells=cells,
        not_covered=not_covered,
        sweeps=[replace(sweep, stack=candidate) for sweep in plan.sweeps],
        on_candidate_alone=alone,
    )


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
    asked = GateRequest(workloads_of(cells), (), list(waivers), are_named=True)
    own = [cell for cell in cells if cell.stack is before]
    return GatePlan(asked, (before, after), own, {}, plan.request, plan.options)
