"""`verify`: runs and reviews a case. With `--record`, it first writes the case's symptoms."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from replicheck.authoring import review, write_expectations
from replicheck.authoring.write_expectations import CannotRecord, Recorded
from replicheck.catalog.case import Case
from replicheck.catalog.catalog import Catalog
from replicheck.execute.cell_files import read_evidence
from replicheck.execute.options import RunOptions
from replicheck.model.cell import Cell
from replicheck.model.expectation import Expectation
from replicheck.provision.resolver import Resolver
from replicheck.record.store import check_unclaimed
from replicheck.run import selection
from replicheck.run.session import observe, open_session
from replicheck.support.errors import BadInput
from replicheck.support.grouping import grouped
from replicheck.support.paths import PACKAGE, write_atomically
from replicheck.support.progress import Progress


@dataclass(frozen=True)
class Verification:
    """The checks of each case that was verified."""

    checks: Mapping[str, Sequence[review.ReviewItem]]  # by case
    folder: Path  # of the run

    @property
    def exit_code(self) -> int:
        """A failed check in any case counts before missing evidence."""
        return review.exit_code([check for own in self.checks.values() for check in own])

    @property
    def deciding_cases(self) -> list[str]:
        """The cases whose own exit code is that of the whole."""
        return [
            name for name, own in self.checks.items() if review.exit_code(own) == self.exit_code
        ]


def record_symptoms(
    catalog: Catalog, names: Sequence[str], options: RunOptions, progress: Progress
) -> Iterator[Recorded]:
    """Runs each case's failing variants once, and writes what they did into its case.toml."""
    if not names:
        raise BadInput("--record: name the case to write to")
    if catalog.cases_folder.is_relative_to(PACKAGE):
        raise BadInput("--record: the installed cases are never written to; use --cases DIR")
    if options.out:
        check_unclaimed(options.out, "--out")
    for case in catalog.cases(names):
        try:
            yield Recorded(case.file, _record(catalog, case, options, progress))
        except CannotRecord as error:
            yield Recorded(case.file, problem=str(error))


def verify_cases(
    catalog: Catalog, names: Sequence[str], options: RunOptions, progress: Progress
) -> Verification:
    """Runs every cell of the named cases, and reviews each case."""
    cases = catalog.cases(names)
    cells = {case.name: _cells(catalog, case, options) for case in cases}
    with open_session(options, progress) as session:
        session.run([cell for own in cells.values() for cell in own])
    store = session.store
    run = store.read()
    records = {record.id: record for record in run.cells}
    references = grouped(run.references, lambda record: record.case)
    empty = {
        record.id
        for record in (*run.cells, *run.references)
        if record.verdict in ("broken", "changed")
        and read_evidence(store.folder / "cells" / record.id).recorded_nothing
    }
    checks = {}
    for case in cases:
        results = [(cell, records[cell.id]) for cell in cells[case.name]]
        checks[case.name] = review.review(case, results, references.get(case.name, ()), empty)
    return Verification(checks, store.folder)


def _cells(catalog: Catalog, case: Case, options: RunOptions) -> list[Cell]:
    resolver = Resolver(catalog, options.device_kind)
    return selection.select(resolver, [case], (), (), selection.case_counts(case), options)


def _record(
    catalog: Catalog, case: Case, options: RunOptions, progress: Progress
) -> list[Expectation]:
    before = case.file.read_text(encoding="utf-8-sig")
    failing = [c for c in _cells(catalog, case, options) if not c.variant.startswith("fixed")]
    observed = observe(failing, options, progress)
    for one in observed:
        if one.verdict == "error":
            raise CannotRecord(f"{one.cell.id} gave no evidence")
    if case.file.read_text(encoding="utf-8-sig") != before:
        raise CannotRecord("it was edited while the cells ran")
    text, written = write_expectations.with_observed_symptoms(case, before, observed)
    if written:
        write_atomically(case.file, text)
    return written
