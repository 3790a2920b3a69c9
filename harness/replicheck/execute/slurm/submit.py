"""Sends a cell to Slurm, and waits for its outcome."""

import functools
import math
import os
import threading
from dataclasses import replace
from pathlib import Path

from replicheck.execute.cell_files import LOG, OUTCOME, VALUES, write_error, write_outcome
from replicheck.execute.options import RunOptions
from replicheck.execute.slurm import job, shared_files, survey
from replicheck.execute.slurm.batch import JobGroup, NoResult, Resources
from replicheck.execute.slurm.job import JobResult
from replicheck.execute.watch import STARTUP_LIMIT
from replicheck.model.cell import Cell
from replicheck.model.outcome import Outcome
from replicheck.support import secrets

_BUILD_SECONDS = 1800  # a node may have to build the stack first


class SlurmQueue:
    """Submits one run's cells as jobs."""

    def __init__(self, run_folder: Path, options: RunOptions, stop: threading.Event) -> None:
        self._batch = JobGroup(run_folder, stop)
        self._run_folder = run_folder
        self._options = _with_secrets_exported(options)
        self._stop = stop
        self.cancel()  # what a killed sender of this run left
        self._survey = survey.survey(options.out) if options.device_kind == "gpu" else {}

    def execute(self, cell: Cell, folder: Path) -> JobResult | None:
        """Leaves the cell's outcome in `folder` (an error for a lost job), or raises Stopped."""
        folder.mkdir(parents=True, exist_ok=True)
        for name in (OUTCOME, LOG, VALUES):  # a cache could show these in place of the job's
            (folder / name).unlink(missing_ok=True)
        work = functools.partial(job.execute, cell, self._options, folder, self._run_folder)
        try:
            sent = self._batch.submit(work, self._resources(cell))
        except NoResult as refusal:
            write_error(str(refusal), folder)
            return None
        result = None
        try:
            result = self._batch.result(sent)
            self._wait_for_files(result, folder)
        except NoResult as error:
            write_error(str(error), folder)
        outcome = Outcome.model_validate_json((folder / OUTCOME).read_bytes())
        where = {"job": sent.job_id, "node": result.node if result else None}
        write_outcome(outcome.model_copy(update=where), folder)
        return result

    def cancel(self) -> None:
        self._batch.cancel()

    def _resources(self, cell: Cell) -> Resources:
        seconds = cell.workload.deadline + STARTUP_LIMIT + _BUILD_SECONDS
        wanted = self._options.memory_bytes >> 20
        return Resources(
            minutes=math.ceil(seconds / 60),
            # The default is generous, and a site's nodes may have less, or not count memory.
            megabytes=[wanted] if self._options.memory else [wanted, wanted // 2, None],
            cpus=cell.ranks or 1,
            gres=f"gpu:{cell.devices}" if cell.needs_gpus else None,
            excluded_nodes=survey.nodes_to_avoid(self._survey, cell.stack),
        )

    def _wait_for_files(self, result: JobResult, folder: Path) -> None:
        if missing := shared_files.wait_for([folder / name for name in result.files], self._stop):
            raise NoResult(
                f"{missing[0]} was written on {result.node}, and does not show on this host; "
                "put --out on a file system that they share"
            )


def _with_secrets_exported(options: RunOptions) -> RunOptions:
    """A job's options are stored in the run's folder, so a secret goes through its environment."""
    shown = [secrets.hide_in_variable(text) for text in options.env]
    variables = options.cell_settings.variables
    os.environ.update({name: variables[name] for name in shown if name in variables})
    return replace(options, env=shown)
