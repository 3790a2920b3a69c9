"""Runs a sweep: the first pass, the combinations, and then what turns failures into findings."""

import contextlib
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from replicheck.model.frameworks import FRAMEWORK_PACKAGES
from replicheck.model.stack import Stack
from replicheck.record import sweep_json
from replicheck.record.junit import junit_xml
from replicheck.record.store import new_run_folder
from replicheck.record.sweep_json import Finding, Stage, Sweep
from replicheck.support import digests
from replicheck.support.cancellation import Stopped
from replicheck.support.errors import BadInput
from replicheck.support.paths import display_path, write_atomically
from replicheck.support.progress import Progress
from replicheck.sweep import baseline, grouping, report, script, workers
from replicheck.sweep.grouping import FailureGroup, KnownCases
from replicheck.sweep.judging import Result
from replicheck.sweep.plan import SweepPlan
from replicheck.sweep.program import Program
from replicheck.sweep.shrinking import Shrinker, ShrunkFailure
from replicheck.sweep.suite import Suite
from replicheck.sweep.tally import Tally
from replicheck.sweep.workers import Workers

Results = Iterable[tuple[Program, Result]]

_SCRIPTS_TRIED = 3  # of a group's members, before it counts as not confirmed


def new_sweep_folder(wanted: Path | None) -> Path:
    """Claims a folder. One that holds a sweep or a run already is refused, never overwritten."""
    if wanted and (wanted / sweep_json.FILE).exists():
        raise BadInput(f"--out: {display_path(wanted)} already has a sweep; name a new folder")
    folder = new_run_folder(wanted, "--out")
    (folder / "cells").rmdir()
    return folder


def run_sweep(plan: SweepPlan, folder: Path, stop: threading.Event, progress: Progress) -> Sweep:
    """Sweeps, and leaves the record in `folder`. After a stop, it is marked as not ended."""

    def open_workers(stack: Stack) -> Workers:
        made = Workers(plan.kind, plan.framework, stack, plan.devices, plan.options, folder, stop)
        return held.enter_context(contextlib.closing(made))

    record = _first_record(plan)
    with contextlib.ExitStack() as held, contextlib.suppress(Stopped):
        own = open_workers(plan.stack)
        of_baseline = open_workers(plan.baseline) if plan.baseline else None
        sweeper = _Sweeper(plan, own, of_baseline, progress)
        progress.doing(f"listing what {plan.stack.name} has")
        listing = own.listing()
        suite = plan.suite(listing)
        _write(record, folder)
        record.first_pass = sweeper.first_pass(suite)
        record.combinations = sweeper.combinations(suite)
        began = time.monotonic()
        record.findings = sweeper.findings(folder, record.seen_before)
        record.examining_seconds = round(time.monotonic() - began, 1)
        names = [name for name in listing.names if plan.wants(name) and plan.owns(name)]
        lacking = [f"{name}: {why}." for name, why in listing.lacking.items() if plan.wants(name)]
        record.coverage = sweeper.tally.coverage(
            names, suite.settings, listing.left_out, [*suite.not_compared, *lacking]
        )
        record.programs = dict(sweeper.tally.counts)
        record.unsettled = sweeper.tally.unsettled
        record.seen_before = _not_fixed(record, plan.earlier)
        record.finished = datetime.now(UTC)
    with contextlib.suppress(OSError):  # it holds the logs of batches that failed
        (folder / workers.FOLDER).rmdir()
    _write(record, folder)
    return record


class _Sweeper:
    def __init__(
        self, plan: SweepPlan, own: Workers, of_baseline: Workers | None, progress: Progress
    ) -> None:
        self.tally = Tally()
        self._plan = plan
        self._workers = own
        self._baseline = of_baseline
        self._progress = progress
        self._first_pass: set[Program] = set()

    def first_pass(self, suite: Suite) -> Stage:
        programs = self._plan.first_pass(suite)
        self._first_pass = set(programs)
        self._progress.note(f"First pass: {len(programs)} programs")
        return self._count(self._workers.screen(programs), "first pass", f" of {len(programs)}")

    def combinations(self, suite: Suite) -> Stage:
        if not (self._plan.budget and suite.calls):
            return Stage()
        self._progress.note(f"Random combinations, for {self._plan.budget:g} s")
        programs, until = self._plan.combinations(suite), time.time() + self._plan.budget
        return self._count(self._workers.screen_until(programs, until), "combinations", "")

    def findings(self, folder: Path, seen_before: Sequence[str]) -> list[Finding]:
        """Shrinks, confirms and groups the suspects, and writes a script for each group."""
        suspects = self.tally.suspects
        self._progress.doing(f"shrinking and confirming {len(suspects)} programs that failed")
        harmless = {p.ingredients for p in self._first_pass} - {p.ingredients for p in suspects}
        shrinker = Shrinker(self._screen, self._workers.confirm, harmless, self._first_pass)
        shrinker.examine(suspects)
        for program, result in shrinker.dismissed.items():
            self.tally.add(program, result)
        plan = self._plan
        known = KnownCases(plan.known_cases, plan.framework, plan.stack, plan.options.device_kind)
        self._progress.doing("running each finding's script by itself")
        findings = []
        for group, shown, text in self._with_scripts(grouping.groups(shrinker.confirmed, known)):
            finding = _finding(group, shown, seen_before)
            (folder / finding.script).parent.mkdir(exist_ok=True)
            write_atomically(folder / finding.script, text)
            findings.append(finding)
            for member in group.members:
                for program in (member.program, *member.stands_for):
                    self.tally.cover(program)
        return sorted(findings, key=lambda f: (not f.is_new, f.symptom != "differs", f.signature))

    def _with_scripts(
        self, groups: Sequence[FailureGroup]
    ) -> Iterator[tuple[FailureGroup, ShrunkFailure, str]]:
        """Yields each group with its first member whose script fails alike in a new interpreter."""
        plan, waiting = self._plan, list(groups)
        for position in range(_SCRIPTS_TRIED):
            tried = {}
            for group in waiting:
                for member in group.members[position : position + 1]:
                    kind = plan.options.device_kind
                    tried[script.stand_alone(member, plan.framework, plan.stack, kind)] = (
                        group,
                        member,
                    )
            for text, ending in self._workers.try_scripts(list(tried)):
                group, member = tried[text]
                if isinstance(ending, str):
                    self._give_up(group, Result("lost", ending))
                    waiting.remove(group)
                elif script.fails_alike(member, *ending):
                    waiting.remove(group)
                    yield group, member, text
        for group in waiting:
            self._give_up(group, Result("lost", "it fails, but its stand-alone script does not"))

    def _give_up(self, group: FailureGroup, result: Result) -> None:
        for member in group.members:
            for program in member.stands_for:
                self.tally.add(program, result)

    def _screen(self, programs: Sequence[Program]) -> Results:
        return self._only_new(self._workers.screen(programs))

    def _only_new(self, results: Results) -> Results:
        return baseline.only_new(results, self._baseline) if self._baseline else results

    def _count(self, results: Results, stage: str, total: str) -> Stage:
        began, count = time.monotonic(), 0
        self._progress.doing(f"{stage}: the first programs are running")
        for count, (program, result) in enumerate(self._only_new(results), 1):
            self.tally.add(program, result)
            self._progress.doing(f"{stage}: {count}{total} programs have run")
        return Stage(programs=count, seconds=round(time.monotonic() - began, 1))


def _finding(group: FailureGroup, shown: ShrunkFailure, seen_before: Sequence[str]) -> Finding:
    name = digests.of_data([group.signature, group.matches])[:8]
    workaround = shown.program.without_splitting
    assert shown.result.symptom
    return Finding(
        id=name,
        signature=group.signature,
        symptom=shown.result.symptom,
        features=list(dict.fromkeys(f for m in group.members for f in m.program.features)),
        title=shown.program.title,
        details=shown.result.details,
        script=f"findings/{name}.py",
        program=shown.program.source(),
        workaround=workaround and workaround.source(),
        members=list(dict.fromkeys(member.program.title for member in group.members)),
        programs=sum(len(member.stands_for) for member in group.members),
        matches=list(group.matches),
        is_new=not group.matches and group.signature not in seen_before,
    )


def _first_record(plan: SweepPlan) -> Sweep:
    earlier = plan.earlier
    seen = {*earlier.seen_before, *(f.signature for f in earlier.findings)} if earlier else set()
    return Sweep(
        command=plan.command,
        suite=plan.suite_name,
        stack=plan.stack.name,
        reference=plan.stack.reference,
        python=plan.stack.python_flag,
        packages=dict(plan.stack.packages),
        baseline=plan.baseline.name if plan.baseline else None,
        devices=plan.devices,
        device_kind=plan.options.device_kind,
        seed=plan.seed,
        started=datetime.now(UTC),
        only_new=plan.only_new,
        seen_before=sorted(seen),
    )


def _not_fixed(record: Sweep, earlier: Sweep | None) -> list[str]:
    """Forgets what a new release no longer shows, so that it is new if it comes back.

    On the same release, a finding that this sweep lacks was only not drawn.
    """
    old = earlier.packages if earlier else {}
    if all(old.get(name) == record.packages.get(name) for name in FRAMEWORK_PACKAGES):
        return record.seen_before
    return sorted({finding.signature for finding in record.findings} & set(record.seen_before))


def _write(record: Sweep, folder: Path) -> None:
    write_atomically(folder / sweep_json.FILE, record.model_dump_json(indent=1) + "\n")
    write_atomically(folder / "junit.xml", junit_xml(record.decision))
    write_atomically(folder / report.FILE, report.markdown(record))
