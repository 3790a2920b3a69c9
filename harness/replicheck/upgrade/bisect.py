"""`bisect`: finds the releases at which a workload changes behaviour, and writes bisect.json."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from packaging.version import InvalidVersion, Version

from replicheck.catalog.case import Case
from replicheck.execute.options import RunOptions
from replicheck.model.cell import Cell
from replicheck.model.decision import Decision
from replicheck.model.workload import Workload
from replicheck.provision import releases
from replicheck.provision.resolver import Resolver
from replicheck.record import bisect_json
from replicheck.record.bisect_json import Bisection, Boundary
from replicheck.record.run_json import Run
from replicheck.run.selection import plan
from replicheck.run.session import open_session
from replicheck.support.cancellation import Stopped
from replicheck.support.errors import BadInput, MachineError
from replicheck.support.paths import write_atomically
from replicheck.support.progress import Progress
from replicheck.upgrade import bisect_search
from replicheck.upgrade.release_runner import ReleaseRunner


@dataclass(frozen=True)
class ReleaseRange:
    package: str
    first: str
    last: str
    tries_all: bool = False  # rather than halving


@dataclass(frozen=True)
class BisectResult:
    bisection: Bisection
    releases: Sequence[str]  # all in the range, the oldest first
    decision: Decision
    run: Run
    file: Path


def plan_bisect(
    workload: Workload,
    resolver: Resolver,
    stack: str | None,
    variants: Sequence[str],
    devices: Sequence[int],
    options: RunOptions,
) -> list[Cell]:
    """The cells to run on each release, as on the stack that supplies the other packages."""
    if not isinstance(workload, Case):
        devices = sorted({1, *devices})
    repros = [variant for variant in workload.variants if variant.startswith("repro")]
    # Each release gets a stack of its own, so even an interpreter's can run in a container.
    (base,) = resolver.stacks(stack or workload.default_stack)
    if base.unavailable:
        raise MachineError(base.unavailable)
    planned = plan([(workload, [base])], variants or repros, devices, options.device_kind)
    if cells := [cell for cell in planned if not cell.device_count_problem]:
        return cells
    raise BadInput(f"--devices: {planned[0].device_count_problem}")


def run_bisect(
    cells: Sequence[Cell],
    span: ReleaseRange,
    resolver: Resolver,
    options: RunOptions,
    progress: Progress,
) -> BisectResult:
    base = cells[0].stack
    if span.package not in base.packages:
        raise BadInput(
            f"--package: {base.reference} has no {span.package}; name a --stack that has"
        )
    yanked = _releases_in(span)
    order = list(yanked)
    with open_session(replace(options, may_reuse=True), progress, kind="bisect") as session:
        file = session.store.folder / bisect_json.FILE
        file.unlink(missing_ok=True)  # of another bisect
        session.run([])
        resolver.stop = session.stop
        runner = ReleaseRunner(cells, span.package, yanked, resolver, session, progress)
        try:
            pairs = bisect_search.search(order, runner.is_usable, runner.differ, span.tries_all)
        except Stopped:
            raise MachineError("stopped before the search had ended") from None
    bisection = _bisection(cells[0].workload.name, span.package, order, pairs, runner)
    write_atomically(file, bisection.model_dump_json(indent=1) + "\n")
    run = session.store.read()
    decision = bisect_json.decision_of(bisection, run)
    session.store.write_junit(decision)
    return BisectResult(bisection, order, decision, run, file)


def _releases_in(span: ReleaseRange) -> dict[str, bool]:
    """Each release in the range, the oldest first, and whether it was yanked."""
    ends = []
    for flag, text in (("--from", span.first), ("--to", span.last)):
        try:
            ends.append(Version(text))
        except InvalidVersion:
            raise BadInput(f'{flag}: "{text}" is not a version, such as 3.8.0') from None
    if ends[0] >= ends[1]:
        raise BadInput(
            f"--from: must be older than --to, and {span.first} is not older than {span.last}"
        )
    return releases.releases(span.package, *ends)


def _bisection(
    subject: str,
    package: str,
    order: list[str],
    pairs: Sequence[tuple[str, str]],
    runner: ReleaseRunner,
) -> Bisection:
    boundaries = []
    for before, after in pairs:
        if found := bisect_search.direction(runner.changes(before, after)):
            change, reason = found
            between = order[order.index(before) + 1 : order.index(after)]
            boundaries.append(
                Boundary(before=before, after=after, change=change, reason=reason, skipped=between)
            )
    tried = [release for release in order if release in runner.tried]
    doubts = (
        bisect_search.doubt(a, b, runner.changes(a, b), bool(boundaries))
        for a, b in pairwise(tried)
    )
    return Bisection(
        subject=subject,
        package=package,
        boundaries=boundaries,
        tried={release: runner.tried[release] for release in tried},
        skipped={r: runner.skipped[r] for r in order if r in runner.skipped},
        not_tried=[r for r in order if r not in runner.tried and r not in runner.skipped],
        errors=[release for release in order if release in runner.errors],
        ever_worked=runner.ever_worked,
        doubts=list(filter(None, doubts)),
    )
