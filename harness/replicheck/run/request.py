"""`run`: plans the cells that a request names, anew or from a stored run, and runs them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from replicheck.catalog.catalog import Catalog
from replicheck.catalog.filters import with_tags
from replicheck.catalog.waivers import Quarantine, read_quarantine
from replicheck.execute.options import PLACEMENT, RunOptions
from replicheck.execute.runtimes.table import RUNTIMES
from replicheck.model.cell import Cell
from replicheck.provision.resolver import LATEST, Resolver
from replicheck.record.run_json import Request, Run, Shard
from replicheck.record.store import Store, read_run
from replicheck.run import rerun, selection, shards
from replicheck.run.session import open_session
from replicheck.support import digests
from replicheck.support.errors import BadInput
from replicheck.support.paths import display_path
from replicheck.support.progress import Progress

_SELECTING = ("names", "tags", "variants", "stacks", "python", "devices", "shard")
_KEPT_BY_FAILED = (*PLACEMENT, "repeat", "cases", "with_built_in")


@dataclass(frozen=True)
class RunPlan:
    """The cells that `run` has chosen, and the options with which they run."""

    request: Request  # with what it takes over from an earlier run
    options: RunOptions
    cells: Sequence[Cell]
    shard: Shard | None = None
    earlier: tuple[Run, Path] | None = None  # the run that --failed or --skipped names

    @property
    def repeats_a_comparison(self) -> bool:
        """Whether --failed names a gate or a bisect. Its cells are then not for a plain run."""
        return bool(self.request.failed and self.earlier and self.earlier[0].compares_stacks)


def plan_run(
    request: Request, options: RunOptions, quarantine: Path | None, progress: Progress
) -> RunPlan:
    """Chooses the cells. `options` gets its placement and its repeats from the request.

    The request has only the fields that the user set, so an earlier run can supply the others.
    """
    if options.resume and not options.out:
        raise BadInput("--resume: name the run with --out")
    part = shards.parse(request.shard) if request.shard is not None else None
    if request.executor == "slurm" and request.device_kind == "gpu":
        progress.note("Asking Slurm's nodes which GPUs they have; this waits in the queue.")
    if options.resume and options.out and Store(options.out).has_begun:
        plan, part = _resumed(options.out, request, options, progress), None
    elif request.failed or request.skipped:
        plan = _of_earlier_run(request, options)
        if not plan.cells:
            return plan
    else:
        plan = _selected(request, options, progress)
    if quarantine:
        entries = _read_quarantine(quarantine, plan, progress)
        plan = replace(plan, options=replace(plan.options, quarantine=entries))
    if part:
        plan = _one_shard(plan, *part)
    _check_live_output(plan)
    return plan


def run_plan(plan: RunPlan, progress: Progress) -> Store:
    """Runs the plan's cells, and returns the store that holds their record."""
    lost = [cell.id for cell in plan.cells if cell.is_reference]
    with open_session(
        plan.options,
        progress,
        kind="run",
        request=plan.request,
        shard=plan.shard,
        lost_references=lost,
    ) as session:
        session.run(plan.cells)
    return session.store


def resolver_for(request: Request, python: str | None = None) -> Resolver:
    folder = Path(request.cases) if request.cases else None
    catalog = Catalog(folder, with_built_in=bool(request.with_built_in))
    return Resolver(catalog, request.device_kind, python)


def _as_requested(options: RunOptions, request: Request) -> RunOptions:
    return replace(options, **{name: getattr(request, name) for name in (*PLACEMENT, "repeat")})


def _selected(request: Request, options: RunOptions, progress: Progress) -> RunPlan:
    options, resolver = _as_requested(options, request), resolver_for(request, request.python)
    cases = with_tags(resolver.catalog.cases(request.names), request.tags)
    counts = selection.parse_devices(request.devices, "--devices")
    cells = selection.select(
        resolver, cases, request.stacks, request.variants, counts, options, progress
    )
    return RunPlan(request, options, cells)


def _resumed(place: Path, request: Request, options: RunOptions, progress: Progress) -> RunPlan:
    stored, folder = read_run(place)
    name = display_path(folder)
    if stored.request is None or stored.made_by != "run":
        raise BadInput(f"--resume: {name} is not from `replicheck run`; use --failed")
    for flag in sorted(request.model_fields_set):
        now, then = request.model_dump()[flag], getattr(stored.request, flag)
        if now != then:
            raise BadInput(f"--resume: {name} began with {flag} {then!r}, not {now!r}")
    given = {"env": request.env} if request.env else {}  # the record has no secret values
    options = _as_requested(options, stored.request.model_copy(update=given))
    cells = rerun.unfinished(stored, folder, resolver_for(stored.request), options)
    due = {cell.id for cell in cells}
    for reference in stored.references:
        if reference.verdict == "passed" and reference.id in due:
            progress.note(f"The files of {reference.id} are damaged, so it runs again.")
    return RunPlan(stored.request, options, cells)


def _of_earlier_run(request: Request, options: RunOptions) -> RunPlan:
    """Plans the cells that --failed or --skipped picks from a stored run."""
    flag = "--failed" if request.failed else "--skipped"
    if (request.failed and request.skipped) or not request.model_fields_set.isdisjoint(_SELECTING):
        raise BadInput(f"{flag}: picks the cells by itself; leave out the other selections")
    earlier, folder = read_run(Path(request.failed or request.skipped or ""))
    request = _placed_as_before(request, request.model_fields_set, earlier)
    plan = RunPlan(request, _as_requested(options, request), (), earlier=(earlier, folder))
    if plan.repeats_a_comparison:
        return plan
    if request.failed:
        records = rerun.failed(earlier)
    else:
        records = [cell for cell in earlier.cells if cell.verdict == "skipped"]
    cells = rerun.replanned(records, earlier, folder, resolver_for(request), plan.options)
    return replace(plan, cells=[cell for cell in cells if request.failed or not cell.skip_reason])


def _placed_as_before(request: Request, given: Collection[str], earlier: Run) -> Request:
    """The request, with the earlier run's flags where the user gave none."""
    before = earlier.request.model_dump() if earlier.request else {}
    if earlier.cells:
        before |= earlier.cells[0].model_dump(include={"runtime", "device_kind"})
    if "runtime" in given and not RUNTIMES[request.runtime].is_container:
        before |= {"base_image": None, "memory": None}
    # What a run skipped, it would skip again in the same place.
    kept = _KEPT_BY_FAILED if request.failed else ("cases",)
    return request.model_copy(update={n: before[n] for n in kept if n in before and n not in given})


def _read_quarantine(path: Path, plan: RunPlan, progress: Progress) -> list[Quarantine]:
    """The file's entries that have not expired. The user is told of the others."""
    catalog = resolver_for(plan.request).catalog
    stacks = {name for f in catalog.stack_folders for name in (f.name, *f.spec.aliases)}
    stacks |= {LATEST, *(cell.stack.name for cell in plan.cells)}
    today, valid = datetime.now(UTC).date(), []
    for entry in read_quarantine(path, catalog.cases(), stacks):
        if entry.expires >= today:
            valid.append(entry)
        else:
            progress.note(
                f"The quarantine of {entry.case} expired on {entry.expires}: {entry.reason}"
            )
    return valid


def _one_shard(plan: RunPlan, index: int, count: int) -> RunPlan:
    quarantine = sorted(entry.model_dump_json() for entry in plan.options.quarantine)
    flags = {
        "--quarantine": digests.of_data(quarantine)[:16],
        "--retries": str(plan.options.retries),
        "--fresh": str(plan.options.fresh),
    }
    cells, shard = shards.split(plan.cells, index, count, flags)
    return replace(plan, cells=cells, shard=shard)


def _check_live_output(plan: RunPlan) -> None:
    options = plan.options
    if options.show_output and (options.executor != "local" or (options.jobs or 1) > 1):
        flag = "--pdb" if options.debug else "-s"
        raise BadInput(f"{flag}: runs one cell at a time, here; leave out --jobs and --executor")
    for cell in plan.cells:
        if options.debug and cell.ranks:
            raise BadInput(f"--pdb: {cell.workload.name} is a job of several processes; use -s")
