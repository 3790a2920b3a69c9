"""`run`: plan the cells afresh or from a stored run, run them, print the grid."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from replicheck import again, plan, selection, shards
from replicheck.catalog.folders import Catalog
from replicheck.catalog.waivers import Quarantine, read_quarantine
from replicheck.cli import grid
from replicheck.cli.session import Settings, session
from replicheck.cli.terminal import err, out, say
from replicheck.errors import BadInput
from replicheck.execute.attendance import Attendance
from replicheck.executor import Policy
from replicheck.paths import shown
from replicheck.plan import Cell
from replicheck.provision.references import Resolver
from replicheck.record.model import Request, Shard
from replicheck.record.store import Store, read_run
from replicheck.venue import Venue

_SELECTING = ("names", "tags", "variants", "stacks", "python", "devices", "shard")
_SURROUNDINGS = ("runtime", "device_kind", "base_image", "memory", "executor", "repeat", "cases")


@dataclass(frozen=True)
class Handling:
    """The flags that do not decide which cells a run has, or where they run."""

    jobs: int | None
    out: Path | None
    retries: int
    quarantine: Path | None
    resume: bool
    attendance: Attendance
    fresh: bool


def run(request: Request, given: Collection[str], handling: Handling) -> int:
    """`given` are the fields of `request` that the user set."""
    if handling.resume and not handling.out:
        raise BadInput("--resume: name the run with --out")
    shard = None
    resumes = bool(handling.resume and handling.out and Store(handling.out).has_begun)
    if resumes:
        assert handling.out
        request, cells = _unfinished(handling.out, request, given)
    elif request.failed or request.skipped:
        request, cells = _of_earlier_run(request, given)
        if not cells:
            earlier = Path(request.failed or request.skipped or "")
            say(out, f"Nothing to run again in {shown(earlier)}.")
            return read_run(earlier)[0].exit_code if request.failed else 0
    else:
        cells, shard = _selected(request)
    _check_attendance(handling, request, cells)
    quarantine = _quarantine(handling.quarantine, request)
    settings = Settings(
        _venue(request),
        1 if handling.attendance.streams else handling.jobs,
        handling.out,
        Policy(
            request.repeat, handling.retries, quarantine, handling.attendance, not handling.fresh
        ),
        resume=handling.resume,
        origin={} if resumes else {"request": request, "shard": shard},
    )
    with session(settings) as running:
        running.run(cells)
    finished = running.store.read()
    grid.print_run(finished, running.store.folder)
    return finished.exit_code


def _check_attendance(handling: Handling, request: Request, cells: Sequence[Cell]) -> None:
    flag = "--pdb" if handling.attendance.debugs else "-s"
    if handling.attendance.streams and (request.executor != "local" or (handling.jobs or 1) > 1):
        raise BadInput(f"{flag}: runs one cell at a time, here; leave out --jobs and --executor")
    for cell in cells if handling.attendance.debugs else ():
        if cell.ranks:
            raise BadInput(f"--pdb: {cell.case.name} is a job of several processes; use -s")


def _venue(request: Request) -> Venue:
    return Venue(
        request.runtime, request.device_kind, request.base_image, request.memory, request.executor
    )


def _catalog(request: Request) -> Catalog:
    return Catalog(Path(request.cases) if request.cases else None)


def _selected(request: Request) -> tuple[list[Cell], Shard | None]:
    venue, catalog = _venue(request), _catalog(request)
    part = shards.parse(request.shard) if request.shard is not None else None
    chosen = plan.with_tags(catalog.cases(request.names), request.tags)
    counts = selection.parse_devices(request.devices, "--devices")
    resolver = Resolver(catalog, venue.device_kind, request.python)
    cells = selection.select(resolver, chosen, request.stacks, request.variants, counts, venue)
    return shards.split(cells, *part) if part else (cells, None)


def _unfinished(
    place: Path, request: Request, given: Collection[str]
) -> tuple[Request, list[Cell]]:
    stored, folder = read_run(place)
    if stored.request is None:
        raise BadInput(f"--resume: {shown(folder)} is not from `replicheck run`; use --failed")
    for name in given:
        if (now := getattr(request, name)) != (then := getattr(stored.request, name)):
            raise BadInput(f"--resume: {shown(folder)} began with {name} {then!r}, not {now!r}")
    venue = _venue(stored.request)
    resolver = Resolver(_catalog(stored.request), venue.device_kind)
    due = [cell for cell in stored.cells if cell.verdict == "error"]
    cells = again.replanned(due, stored, folder, resolver, venue)
    # Cells that raised are judged, and stay so, though their reference may have yet to run.
    waiting = {(r.case, r.stack) for r in stored.references if r.verdict == "error"}
    judged = [cell for cell in stored.cells if (cell.case, cell.stack) in waiting]
    cells += plan.references(again.replanned(judged, stored, folder, resolver, venue))
    again.check_unchanged(cells, stored, folder)
    return stored.request, cells


def _of_earlier_run(request: Request, given: Collection[str]) -> tuple[Request, list[Cell]]:
    flag = "--failed" if request.failed else "--skipped"
    if (request.failed and request.skipped) or not set(given).isdisjoint(_SELECTING):
        raise BadInput(f"{flag}: picks the cells by itself; leave out the other selections")
    stored, folder = read_run(Path(request.failed or request.skipped or ""))
    before = stored.request.model_dump() if stored.request else {}
    if stored.cells:
        before |= stored.cells[0].model_dump(include={"runtime", "device_kind"})
    # What a run skipped, it would skip again in the same surroundings.
    kept = _SURROUNDINGS if request.failed else ("cases",)
    if request.runtime == "local" and "runtime" in given:
        before |= {"base_image": None, "memory": None}
    request = request.model_copy(
        update={n: before[n] for n in kept if n in before and n not in given}
    )
    venue = _venue(request)
    resolver = Resolver(_catalog(request), venue.device_kind)
    skipped = [cell for cell in stored.cells if cell.verdict == "skipped"]
    records = again.failed(stored) if request.failed else skipped
    cells = again.replanned(records, stored, folder, resolver, venue)
    return request, [cell for cell in cells if request.failed or not cell.skip_reason]


def _quarantine(path: Path | None, request: Request) -> Sequence[Quarantine]:
    entries = read_quarantine(path, _catalog(request).cases()) if path else ()
    today = datetime.now(UTC).date()
    for entry in entries:
        if entry.expires < today:
            say(err, f"The quarantine of {entry.case} expired on {entry.expires}: {entry.reason}")
    return [entry for entry in entries if entry.expires >= today]
