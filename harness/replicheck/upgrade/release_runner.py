"""Runs the cells of a bisect on releases of one package, each release once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from replicheck.check.runs import run_cells
from replicheck.model.cell import Cell
from replicheck.model.stack import Stack
from replicheck.model.versions import unmet
from replicheck.provision.resolver import Resolver, Unresolvable
from replicheck.run.gpu_fit import fit_to_gpus
from replicheck.run.session import Session
from replicheck.support.cancellation import Stopped
from replicheck.support.progress import Progress
from replicheck.upgrade import bisect_search, cell_pairs
from replicheck.upgrade.changes import Change


class ReleaseRunner:
    def __init__(
        self,
        cells: Sequence[Cell],
        package: str,
        yanked: Mapping[str, bool],
        resolver: Resolver,
        session: Session,
        progress: Progress,
    ) -> None:
        self._cells = cells
        self._package = package
        self._yanked = yanked
        self._resolver = resolver
        self._session = session
        self._progress = progress
        self._stacks: dict[str, Stack] = {}
        self.tried: dict[str, str] = {}  # each release that gave evidence, and what it showed
        self.skipped: dict[str, str] = {}  # each other one, and why
        self.errors: set[str] = set()  # those that were skipped for want of evidence
        self.ever_worked = False

    def is_usable(self, release: str) -> bool:
        """Runs the release if it has not been run, and says whether it gave evidence."""
        if release not in self.tried and release not in self.skipped:
            if problem := self._run(release):
                self.skipped[release] = problem
            said = self.tried.get(release) or f"skipped: {problem}"
            self._progress.note(f"{self._package} {release}: {said}")
        return release in self.tried

    def differ(self, before: str, after: str) -> bool:
        return bisect_search.direction(self.changes(before, after)) is not None

    def changes(self, before: str, after: str) -> list[Change]:
        """How each cell changed. A script that fails on one device on both has not changed."""
        stacks = self._stacks[before], self._stacks[after]
        return [
            pair.change
            for pair in cell_pairs.read_pairs(self._session.store, self._cells, *stacks)
            if not (pair.fails_alone_too and pair.change.kind == "inconclusive")
        ]

    def _run(self, release: str) -> str | None:
        """Runs the cells on the release. Returns why it has to be skipped, if it has."""
        if self._yanked[release] and release in list(self._yanked)[1:-1]:
            return "it was yanked"
        first = self._cells[0]
        own_range = {self._package: first.workload.requires.get(self._package, "")}
        if outside := unmet(own_range, {self._package: release}):
            return f"the case {outside}"
        try:
            stack = self._resolver.with_pins(first.stack, {self._package: release})
        except Unresolvable as error:
            return f"cannot be installed: {error.problem}"
        stack = fit_to_gpus(stack, self._resolver, self._session.options, self._progress)
        cells = [replace(cell, stack=stack) for cell in self._cells]
        if cells[0].skip_reason:
            return cells[0].skip_reason
        run_cells(self._session, cells)
        if self._session.stop.is_set():
            raise Stopped
        pairs = list(cell_pairs.read_pairs(self._session.store, cells, stack, stack))
        for pair in pairs:
            is_behaviour = pair.fails_alone_too or pair.change.both_only_run
            if pair.change.kind == "inconclusive" and not is_behaviour:
                self.errors.add(release)
                return pair.after.reason
        self.ever_worked |= cell_pairs.shows_something(pairs)
        self.ever_worked |= any(pair.change.both_only_run for pair in pairs)
        self.tried[release] = _behaviour(pairs)
        if stack.lock and stack.lock.forced:
            self.tried[release] += f" (forced: {stack.lock.forced})"
        self._stacks[release] = stack
        return None


def _behaviour(pairs: Sequence[cell_pairs.CellPair]) -> str:
    """What one release did, in words, from its cells paired with themselves."""
    for pair in pairs:
        if pair.change.kind == "still-broken":
            return f"fails on {pair.after.devices}: {pair.after.reason}"
    for pair in pairs:
        if pair.change.both_only_run:
            return f"runs on {pair.after.devices} with no error, and nothing could be compared"
    unclear = (pair.after.reason for pair in pairs if pair.change.kind == "inconclusive")
    return next(unclear, "works")
