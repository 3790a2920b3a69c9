"""Runs a script's job as it is written, as often as its comparison asks, and gives the verdicts."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from replicheck.check import checkpoint_files
from replicheck.check.judge import controls, failures
from replicheck.check.judge.job import endings, loading, verdict
from replicheck.check.judge.job.comparison import JobComparison
from replicheck.check.judge.job.timeline import RunKey, Timeline
from replicheck.check.judge.known_cases import matching_cases
from replicheck.check.script import Script
from replicheck.execute.cell_files import LOG, read_evidence
from replicheck.model.cell import Cell
from replicheck.model.outcome import Evidence
from replicheck.model.verdict import Judgement
from replicheck.run.session import Session

# Takes the runs, and the number of processes in the largest.
SideBySide = Callable[[Mapping[str, Callable[[], Evidence]], int], dict[str, Evidence]]

_WITHOUT_A_SANDBOX = "with --no-sandbox, each run would find the files of the one before"


class JobRuns:
    def __init__(
        self, session: Session, script: Script, cells: Sequence[Cell], side_by_side: SideBySide
    ) -> None:
        self._session, self._script, self._side_by_side = session, script, side_by_side
        self._cells = {cell.devices: cell for cell in cells}
        self._runs: dict[RunKey, Timeline] = {}
        self.is_cluster = script.wants_cluster
        self.why_impossible = _WITHOUT_A_SANDBOX if script.options.no_sandbox else None
        self.comparisons: dict[int, JobComparison] = {}

    def note_steps(self, evidence: Evidence) -> None:
        """Learns from a run that checked steps whether the job can run, and as a cluster."""
        self.is_cluster |= evidence.trace.joins_cluster and self._script.options.processes != 1
        if any(call.miscounts_devices for call in evidence.trace.calls):
            self.why_impossible = "it starts on no smaller number of devices"

    def start(self, counts: Sequence[int]) -> list[Timeline]:
        """Makes the real runs on these device counts, side by side."""
        return self._fetch([RunKey(count) for count in counts])

    def as_controls(self, cell: Cell, evidence: Evidence, alone: Evidence) -> dict[str, Evidence]:
        """The real runs that show whether skipping steps made the script raise."""
        wanted = {
            controls.AS_WRITTEN: (cell.devices, evidence),
            controls.AS_WRITTEN_ALONE: (1, alone),
        }
        counts = {
            name: n for name, (n, run) in wanted.items() if failures.may_be_from_skipping(run)
        }
        if self.why_impossible or failures.fail_alike(evidence, alone):
            return {}
        runs = self.start(list(counts.values()))
        return {name: run.evidence for name, run in zip(counts, runs, strict=True)}

    def add_to(self, cell: Cell, steps: Judgement) -> Judgement:
        """Returns the verdict on a cell's steps and its job together."""
        job = self._compare(cell.devices, 1)
        concluded = job.concluded
        is_open = "resuming" in concluded.open and not (
            concluded.findings or concluded.inconclusive
        )
        has_files = job.saver.processes[0].has_known_format
        if is_open and has_files and not self._script.tries_checkpoints:
            loading.compare(job.real, self._loads(cell), concluded)
        return self._with_cases(job, verdict.with_job(steps, job, self._script.options.strict))

    def judge_alone(self, cell: Cell, fewer: int, why: str, needs_results: bool) -> Judgement:
        job = self._compare(cell.devices, fewer)
        judgement = verdict.of_job_alone(job, why, needs_results, self._script.options.strict)
        return self._with_cases(job, judgement)

    def fewest_that_work(self) -> int:
        """The smallest device count on which the job runs, if a larger one is left to compare."""
        runs = self.start(sorted(self._cells))
        failing = next(
            (n for n, run in enumerate(runs) if run.has_steps or not endings.failure_of(run)), 0
        )
        return runs[failing].devices if failing < len(runs) - 1 else 1

    def folder_of(self, key: RunKey) -> Path:
        saver = f"from-{key.saved_by.devices}-{key.saved_by.mode}" if key.saved_by else ""
        kinds = ("patient" * key.is_patient, "saving" * key.keeps_files)
        words = ("job", key.mode, *kinds, key.control, str(key.most_calls or ""), saver)
        return self._session.store.cell_folder(self._cells[key.devices]) / "-".join(
            filter(None, words)
        )

    def log_of_failure(self, devices: int) -> Path | None:
        job = self.comparisons.get(devices)
        failed = job and job.concluded.failed
        return self.folder_of(failed.key) / LOG if failed else None

    def evidence_on(self, *counts: int) -> list[Evidence]:
        return [run.evidence for key, run in self._runs.items() if key.devices in counts]

    def _compare(self, devices: int, fewer: int) -> JobComparison:
        resumes = devices == max(self._cells)
        self.comparisons[devices] = JobComparison(devices, fewer, self._fetch, resumes)
        return self.comparisons[devices]

    def _loads(self, cell: Cell) -> list[loading.Loads]:
        """Has the script save on the cell's devices, and loads that there and on one device."""
        replay = self._script.replay.with_name(f".loads-{self._script.label}")
        runs = []
        for own in (cell, self._cells[1]):
            script = replace(
                self._script, devices=own.devices, tries_checkpoints=True, replay=replay
            )
            own, folder = (
                replace(own, workload=script),
                self._session.store.cell_folder(own) / "loads",
            )
            self._session.progress.doing(f"loading the checkpoints: {own.id}")
            self._session.runner.execute(own, folder)
            runs.append((own, folder, read_evidence(folder).outcome))
            if not checkpoint_files.saved_by(own):
                return []
        return [
            loading.Loads(saved, *(checkpoint_files.loaded_by(c, saved, f, o) for c, f, o in runs))
            for saved in checkpoint_files.saved_by(runs[0][0])
        ]

    def _with_cases(self, job: JobComparison, judgement: Judgement) -> Judgement:
        if not (job.concluded.failed and judgement.result):
            return judgement
        evidence, findings = job.concluded.failed.evidence, judgement.result.findings
        matches = matching_cases(
            job.real.several.cell, evidence, findings, self._script.known_cases
        )
        return replace(judgement, matches=tuple(matches))

    def _fetch(self, keys: Sequence[RunKey]) -> list[Timeline]:
        wanted = list(keys)
        if RunKey(1, "skipping") in keys:  # the other device counts will ask for theirs too
            wanted += [RunKey(n, "skipping") for n in self._cells if RunKey(n) in self._runs]
        cells = {key: self._cell_of(key) for key in wanted if key not in self._runs}
        runs = {str(key): partial(self._execute, key, cell) for key, cell in cells.items()}
        ended = self._side_by_side(
            runs, max((cell.ranks or 1 for cell in cells.values()), default=1)
        )
        self._runs |= {key: Timeline(key, cell, ended[str(key)]) for key, cell in cells.items()}
        return [self._runs[key] for key in keys]

    def _cell_of(self, key: RunKey) -> Cell:
        saver = key.saved_by or key
        is_saver = key.keeps_files or key.devices == max(self._cells)
        # Only the sandbox on Linux tells which files a script has written.
        keeps_files = key.saved_by or (is_saver and sys.platform == "linux")
        script = replace(
            self._script,
            devices=key.devices,
            ranks=self._script.ranks_on(key.devices) if self.is_cluster else 1,
            job=key.mode,
            control=key.control,
            most_calls=key.most_calls,
            is_patient=key.is_patient,
            saves=f"saved-{self._script.stack}-{saver.devices}-{saver.mode}"
            if keeps_files
            else None,
        )
        return replace(self._cells[key.devices], workload=script)

    def _execute(self, key: RunKey, cell: Cell) -> Evidence:
        folder = self.folder_of(key)
        self._session.progress.doing(f"running the job: {cell.id}, {folder.name}")
        self._session.runner.execute(cell, folder)
        return read_evidence(folder)
