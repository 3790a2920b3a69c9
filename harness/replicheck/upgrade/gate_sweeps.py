"""`gate --sweep`: sweeps the candidate, and keeps the failures that the baseline does not have."""

from collections.abc import Sequence
from dataclasses import dataclass

from replicheck.catalog.case import Case
from replicheck.execute.options import RunOptions
from replicheck.model.stack import Stack
from replicheck.record.sweep_json import Sweep
from replicheck.run.session import Session
from replicheck.support.errors import BadInput
from replicheck.support.progress import Progress
from replicheck.sweep.plan import MAX_DEVICES, SweepPlan, check_suite, why_not_on
from replicheck.sweep.suites import SUITES
from replicheck.sweep.sweep import run_sweep


@dataclass(frozen=True)
class SweepOptions:
    """Each field is the flag of that name."""

    suites: Sequence[str]
    seed: int
    budget: float
    only: Sequence[str]

    def __post_init__(self) -> None:
        for name in self.suites:
            check_suite(name)


def plan_sweeps(
    chosen: SweepOptions,
    baseline: Stack,
    candidate: Stack,
    devices: Sequence[int],
    known_cases: Sequence[Case],
    options: RunOptions,
) -> list[SweepPlan]:
    """Plans each suite on its usual number of devices, or on the gate's most if it lacks that."""
    problems = {name: why_not_on(name, baseline) or why_not_on(name, candidate) for name in SUITES}
    for name in chosen.suites:
        if problems[name]:
            raise BadInput(f"--suite: {name} {problems[name]}")
    names = list(dict.fromkeys(chosen.suites)) or [name for name in SUITES if not problems[name]]
    counts = [count for count in devices if 1 < count <= MAX_DEVICES]
    if not names:
        raise BadInput("--sweep: needs JAX or Keras 3 on both stacks")
    if not counts:
        raise BadInput(f"--sweep: needs a count from 2 to {MAX_DEVICES} in --devices")
    if chosen.only and len(names) > 1:
        raise BadInput(f"--only: is for one suite; add --suite with one of {', '.join(names)}")
    return [
        SweepPlan(
            name,
            candidate,
            options,
            seed=chosen.seed,
            budget=chosen.budget,
            chosen_devices=None if SUITES[name].default_devices in counts else max(counts),
            only=chosen.only,
            known_cases=known_cases,
            baseline=baseline,
        )
        for name in names
    ]


def run(plan: SweepPlan, session: Session, progress: Progress) -> Sweep:
    """Runs one sweep into a folder of its own, inside the gate's."""
    progress.note(f"Sweeping {plan.suite_name}")
    folder = session.store.folder / f"sweep-{plan.suite_name}"
    folder.mkdir(exist_ok=True)
    return run_sweep(plan, folder, session.stop, progress)
