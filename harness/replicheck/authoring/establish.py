"""`establish`: uses a run on real GPUs to confirm the expectations not yet confirmed there."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from replicheck.authoring import write_expectations
from replicheck.authoring.write_expectations import CannotRecord, Recorded
from replicheck.catalog.case import Case
from replicheck.catalog.catalog import Catalog
from replicheck.execute.cell_files import read_evidence
from replicheck.judge.observed_symptom import ObservedCell, symptom_of
from replicheck.model.cell import Cell
from replicheck.model.expectation import Expectation
from replicheck.model.stack import Stack
from replicheck.model.verdict import STATES
from replicheck.record.run_json import CellRecord, Run
from replicheck.record.store import read_run
from replicheck.support.errors import BadInput
from replicheck.support.paths import PACKAGE, display_path, write_atomically


def establish(catalog: Catalog, place: Path, names: Sequence[str]) -> Iterator[Recorded]:
    """Rewrites the case.toml of each named case, or else of each such case in the run."""
    if catalog.cases_folder.is_relative_to(PACKAGE):
        raise BadInput("the installed cases are never written to; use --cases DIR")
    run, folder = read_run(place)
    if not (run.host.gpus and any(cell.device_kind == "gpu" for cell in run.cells)):
        raise BadInput(f"{display_path(folder)}: is not a run on GPUs")
    in_run = {cell.case for cell in run.cells}
    for case in catalog.cases(names):
        is_open = any(expectation.not_established_on_gpus for expectation in case.spec.expect)
        if names or (is_open and case.name in in_run):
            try:
                yield Recorded(case.file, _establish(case, run, folder))
            except CannotRecord as error:
                yield Recorded(case.file, problem=str(error))


def _establish(case: Case, run: Run, folder: Path) -> list[Expectation]:
    """Settles all of the case's open expectations that the run covers, or none."""
    if not any(expectation.not_established_on_gpus for expectation in case.spec.expect):
        raise CannotRecord("none of its expectations has not_established_on_gpus")
    then = (run.cases or {}).get(case.name)
    if not (then and then.has_same_files(case.case_record())):
        raise CannotRecord("the run did not have this case as its files are now")
    settled: dict[int, list[ObservedCell]] = {}
    for record in run.cells:
        if record.case == case.name and record.not_established and record.verdict != "skipped":
            observed = _observed(case, record, run, folder)
            assert observed.cell.expectation
            index = case.spec.expect.index(observed.cell.expectation)
            settled.setdefault(index, []).append(observed)
    if not settled:
        raise CannotRecord("the run has no GPU cell that its open expectations cover")
    for index, cells in settled.items():
        # On a count that did not run, the new expectations would claim what nobody has seen.
        wanted = case.spec.expect[index].devices or case.spec.devices or (1, 2, 4)
        if absent := sorted(set(wanted) - {observed.cell.devices for observed in cells}):
            raise CannotRecord(f"expect[{index}] was not run on {absent[0]} GPUs")
    before = case.file.read_text(encoding="utf-8-sig")
    text, written = write_expectations.with_gpu_results(case, before, settled, _description(run))
    write_atomically(case.file, text)
    return written


def _observed(case: Case, record: CellRecord, run: Run, folder: Path) -> ObservedCell:
    stack = Stack(record.stack, record.stack, packages=run.stacks[record.stack].packages)
    cell = Cell(case, record.variant, stack, record.devices, "gpu")
    own, reference = (read_evidence(folder / "cells" / c.id) for c in (cell, cell.reference))
    observed = ObservedCell(cell, own, reference)
    for verdict, reason in (
        (record.verdict, record.reason),
        (observed.verdict, observed.judgement.reason),
    ):
        if verdict not in STATES:
            raise CannotRecord(f"{record.id} is {verdict}: {reason}")
    if observed.verdict == "changed" and not symptom_of(observed):
        raise CannotRecord(f"{record.id} fails in a way that no symptom names: {record.reason}")
    return observed


def _description(run: Run) -> str:
    names = ", ".join(sorted({card.name for card in run.host.gpus or ()}))
    return f"{names}, driver {run.host.driver}, {run.started.date()}"
