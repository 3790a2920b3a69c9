"""Checks what the user asked to run, and turns it into cells."""

from collections.abc import Sequence

from packaging.version import Version

from replicheck.catalog.case import Case
from replicheck.execute.options import RunOptions
from replicheck.model.cell import Cell, unique
from replicheck.model.expectation import DeviceKind, device_count
from replicheck.model.stack import Stack
from replicheck.model.workload import Workload
from replicheck.provision.resolver import Resolver
from replicheck.run.gpu_fit import fit_to_gpus
from replicheck.support.errors import BadInput, MachineError, unknown_name
from replicheck.support.progress import Progress


def parse_devices(texts: Sequence[str] | None, flag: str) -> list[int]:
    """The device counts in a flag. Repeats add up, since keeping the last would drop cells."""
    try:
        parts = [part.strip() for part in ",".join(texts or ["1,2,4"]).split(",")]
        return sorted({device_count(int(p) if p.isdecimal() else p) for p in parts})
    except ValueError as error:
        raise BadInput(f"{flag}: {error}; write a list such as 1,2,4") from None


def plan(
    pairs: Sequence[tuple[Workload, Sequence[Stack]]],
    variants: Sequence[str],
    devices: Sequence[int],
    device_kind: DeviceKind,
) -> list[Cell]:
    """The cells of each workload on its stacks: for these variants, or all, and these counts."""
    known = {variant for workload, _ in pairs for variant in workload.variants}
    for variant in variants:
        if variant not in known:
            raise BadInput(f"--variant: selects no cell: {unknown_name('variant', variant, known)}")
    return unique(
        Cell(workload, variant, stack, count, device_kind)
        for workload, stacks in pairs
        for variant in workload.variants
        if not variants or variant in variants
        for stack in stacks
        for count in devices
    )


def chosen_stacks(
    resolver: Resolver,
    references: Sequence[str],
    options: RunOptions,
    progress: Progress | None = None,
) -> list[Stack]:
    """Resolves the user's stacks. One that none of this host's GPUs can run is unavailable."""
    stacks = resolver.stacks(*references)
    for stack in stacks:
        if stack.interpreter and options.uses_containers:
            raise BadInput(f"{stack.reference} is on this host; use --runtime local")
        if progress:
            for note in stack.notes:
                progress.note(f"{stack.reference}: {note}")
    return [fit_to_gpus(stack, resolver, options, progress) for stack in stacks]


def select(
    resolver: Resolver,
    cases: Sequence[Case],
    stacks: Sequence[str],
    variants: Sequence[str],
    devices: Sequence[int],
    options: RunOptions,
    progress: Progress | None = None,
) -> list[Cell]:
    """The cells of these cases, on the named stacks or else on each case's own."""
    catalog, kind = resolver.catalog, options.device_kind
    chosen = chosen_stacks(resolver, stacks, options, progress)
    fitted: dict[str, Stack] = {}

    def defaults(case: Case) -> list[Stack]:
        own = catalog.default_stacks(case, kind)
        for stack in own:
            if stack.name not in fitted:
                fitted[stack.name] = fit_to_gpus(stack, resolver, options, progress)
        return [fitted[stack.name] for stack in own]

    return plan([(case, chosen or defaults(case)) for case in cases], variants, devices, kind)


def case_counts(case: Case) -> list[int]:
    """Every device count that the case names, or 1, 2 and 4 and those of its expectations."""
    expected = (count for expectation in case.spec.expect for count in expectation.devices or ())
    return sorted({*(case.spec.devices or (1, 2, 4)), *expected})


def one_cell(
    resolver: Resolver,
    case: Case,
    stack: str | None,
    variant: str | None,
    devices: int | None,
    options: RunOptions,
) -> Cell:
    """Picks one cell: by default one that fails, on the newest stack and on few devices."""
    counts = [devices] if devices else case_counts(case)
    variants = [variant or case.variants[0]]
    cells = select(resolver, [case], [stack] if stack else [], variants, counts, options)
    runnable = [cell for cell in cells if not cell.skip_reason]
    if not runnable:
        if cells[0].stack.unavailable and not cells[0].device_count_problem:
            raise MachineError(cells[0].skip_reason)
        raise BadInput(cells[0].skip_reason)

    def preference(cell: Cell) -> tuple[object, ...]:
        versions = [Version(cell.stack.packages[name]) for name in case.deciding_packages]
        return bool(cell.symptom), cell.devices > 1, versions, -cell.devices

    return max(runnable, key=preference)
