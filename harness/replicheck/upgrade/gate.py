"""`gate`: runs workloads on two stacks, decides, and writes gate.json and gate.md."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from replicheck.catalog.case import Case
from replicheck.check.runs import run_cells
from replicheck.model.cell import Cell, unique, workloads_of
from replicheck.model.decision import Decision
from replicheck.model.stack import Stack
from replicheck.record import gate_json
from replicheck.record.gate_json import Gate, Suggestion
from replicheck.record.run_json import Run
from replicheck.record.store import Store
from replicheck.run.session import Session, open_session
from replicheck.support.paths import write_atomically
from replicheck.support.progress import Progress
from replicheck.upgrade import (
    cell_pairs,
    checkpoints,
    concerns,
    gate_decision,
    gate_report,
    gate_summary,
    gate_sweeps,
    known_bugs,
    script_calls,
    skipping,
)
from replicheck.upgrade.cell_pairs import CellPair
from replicheck.upgrade.gate_decision import Compared
from replicheck.upgrade.gate_plan import GatePlan


@dataclass(frozen=True)
class GateResult:
    gate: Gate
    report: str  # in Markdown
    report_file: Path
    run: Run
    was_stopped: bool = False

    @property
    def decision(self) -> Decision:
        return gate_json.decision_of(self.gate)


def run_gate(plan: GatePlan, progress: Progress) -> GateResult:
    """Runs the scripts and says what they showed, and runs the cases and then any sweeps."""
    scripts = [cell for cell in plan.cells if not isinstance(cell.workload, Case)]
    cases = [cell for cell in plan.cells if isinstance(cell.workload, Case)]
    with open_session(plan.options, progress, kind="gate", request=plan.request) as session:
        store = session.store
        # One that is left from another gate would pass for this one's, were this one killed.
        (store.folder / gate_json.FILE).unlink(missing_ok=True)
        session.announce([*_on(plan.stacks, plan.cells), *plan.on_candidate_alone])
        if scripts:
            session.build_for(_on(plan.stacks, scripts))
            with session.meanwhile(partial(_run_cases, cases, plan)) as of_cases:
                of_scripts = _run_scripts(scripts, plan.stacks, session, progress)
            parts = [of_scripts, of_cases.result()]
        else:
            parts = [_run_cases(cases, plan, session)]
        session.run(plan.on_candidate_alone)
        sweeps = [gate_sweeps.run(sweep, session, progress) for sweep in plan.sweeps]
    pairs, candidate = [pair for part in parts for pair in part.pairs], plan.stacks[1]
    alone = list(cell_pairs.read_pairs(store, plan.on_candidate_alone, candidate, candidate))
    names = [w.name for w in plan.asked.workloads if not isinstance(w, Case)]
    seen = concerns.seen_in(names, store)
    reasons = _concerns(plan, seen)
    symptoms = {name for script in seen for name in script.matches}
    frameworks = {w.name: w.framework.packages for w in plan.asked.workloads if isinstance(w, Case)}
    compared = Compared(
        pairs=pairs,
        not_covered={**plan.not_covered, **known_bugs.unsettled(alone), **parts[0].not_covered},
        checkpoints=parts[0].checkpoints,
        skipped={name: why for part in parts for name, why in part.skipped.items()},
        sweeps=sweeps,
        concerns=reasons if seen else None,
        known_bugs=known_bugs.on_the_candidate(pairs, alone, reasons, symptoms),
        on_candidate_alone=[case.name for case in workloads_of(plan.on_candidate_alone)],
        frameworks=frameworks | {script.script: tuple(script.packages or ()) for script in seen},
    )
    asked, today = plan.asked, datetime.now(UTC).date()
    gate = gate_decision.decide(
        plan.stacks, plan.options.device_kind, compared, asked.waivers, today, asked.block_on
    )
    return replace(_written(gate, plan, store), was_stopped=session.stop.is_set())


def with_suggestion(result: GateResult, plan: GatePlan, suggestion: Suggestion) -> GateResult:
    """Writes the gate's files again, with what `--suggest` found."""
    gate = result.gate.model_copy(update={"suggestion": suggestion})
    return _written(gate, plan, Store(result.report_file.parent))


def _run_scripts(
    cells: Sequence[Cell], stacks: tuple[Stack, Stack], session: Session, progress: Progress
) -> Compared:
    run_cells(session, _on(stacks, cells))
    crossed = checkpoints.cross(cells, stacks, session, progress)
    pairs = list(cell_pairs.read_pairs(session.store, cells, *stacks))
    for place, pair in enumerate(pairs):
        if pair.kind != "unchanged" and pair.before.verdict == pair.after.verdict == "passed":
            command = script_calls.gate_command(pair.cell, stacks, session.options)
            pairs[place] = replace(pair, rerun=command)
    for line in gate_summary.first_results(
        [*map(gate_decision.change_of, pairs), *crossed.checkpoints]
    ):
        progress.note(line)
    return replace(crossed, pairs=pairs)


def _run_cases(cells: Sequence[Cell], plan: GatePlan, session: Session) -> Compared:
    """Runs them on the baseline, and on the candidate those that the upgrade can touch.

    Any other keeps what it did on the baseline.
    """
    baseline, candidate = plan.stacks
    changed = None if plan.options.fresh else skipping.changed_packages(baseline, candidate)
    if changed == set() and not plan.asked.are_named:
        return Compared(skipped={cell.workload.name: skipping.IDENTICAL for cell in cells})
    untouched: set[str] = set()
    if cells and changed is not None:
        session.run(cells)
        if session.options.runnable(cells) and session.is_built(candidate):
            untouched = skipping.untouched(cells, plan.stacks, session.store)
    same = [cell for cell in cells if cell.workload.name in untouched]
    others = [cell for cell in cells if cell.workload.name not in untouched]
    if others and (changed is None or baseline.name != candidate.name):
        session.run(_on(plan.stacks if changed is None else [candidate], others))
    pairs: list[CellPair] = [
        *cell_pairs.read_pairs(session.store, others, baseline, candidate),
        *cell_pairs.read_pairs(session.store, same, baseline, baseline),
    ]
    reason = skipping.UNTOUCHED if changed else skipping.IDENTICAL
    return Compared(pairs, skipped=dict.fromkeys(sorted(untouched), reason))


def _on(stacks: Sequence[Stack], cells: Sequence[Cell]) -> list[Cell]:
    return unique(replace(cell, stack=stack) for stack in stacks for cell in cells)


def _concerns(plan: GatePlan, seen: Sequence[concerns.Seen]) -> dict[str, str]:
    """Why each script, and each case that does, concerns the team."""
    workloads = workloads_of([*plan.cells, *plan.on_candidate_alone]) if seen else ()
    reasons = {w.name: concerns.why_it_concerns(w, seen) for w in workloads if isinstance(w, Case)}
    own = {script.script: "it is one of your scripts" for script in seen}
    return own | {name: reason for name, reason in reasons.items() if reason}


def _written(gate: Gate, plan: GatePlan, store: Store) -> GateResult:
    run = store.read()
    result = GateResult(
        gate, gate_report.report(gate, run, plan.asked.by_name), store.folder / "gate.md", run
    )
    write_atomically(result.report_file, result.report)
    as_json = gate.model_dump_json(indent=1, by_alias=True, exclude_none=True)
    write_atomically(store.folder / gate_json.FILE, as_json + "\n")
    store.write_junit(result.decision)
    return result
