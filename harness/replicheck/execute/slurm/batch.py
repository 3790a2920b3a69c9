"""Runs Python functions as Slurm jobs, and waits for them.

submitit asks `sacct` how a job is doing, which needs an accounting database. This asks `squeue`.
"""

import hashlib
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from replicheck.execute.slurm import shared_files
from replicheck.support.cancellation import Stopped
from replicheck.support.errors import MachineError

try:
    import submitit
except ImportError:
    raise MachineError("--executor slurm needs submitit: install replicheck[slurm]") from None

T = TypeVar("T")

_POLL = 0.2
_QUEUE_SECONDS = 2.0
_SILENCE_SECONDS = 300.0  # of the controller, before its jobs count as lost
# Slurm takes only one way of asking for memory, so any of these replaces ours.
_MEMORY_VARIABLES = ("SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU")


class NoResult(Exception):
    """A job was refused, lost or failed. The message says which."""


@dataclass(frozen=True)
class Resources:
    """What a job asks Slurm for."""

    minutes: int
    # Each size is tried if Slurm refuses the one before. None leaves it to the site's default.
    megabytes: Sequence[int | None]
    cpus: int = 1
    gres: str | None = None
    excluded_nodes: Sequence[str] = ()


class JobGroup:
    """Slurm jobs that share a name, by which to list and cancel them. `folder` has their files."""

    def __init__(self, folder: Path, stop: threading.Event) -> None:
        if not shutil.which("sbatch"):
            raise MachineError("--executor slurm needs Slurm's sbatch, which is not on the PATH")
        self._folder = folder / "slurm"
        self._stop = stop
        self._name = f"replicheck-{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:10]}"
        self._asking = threading.Lock()
        self._queued: set[str] = set()
        self._asked = self._answered = time.monotonic()

    def submit(self, work: Callable[[], T], resources: Resources) -> "submitit.Job[T]":
        """Queues a job, or raises NoResult with Slurm's reason."""
        is_memory_set = any(os.environ.get(name) for name in _MEMORY_VARIABLES)
        for megabytes in [None] if is_memory_set else resources.megabytes:
            executor = submitit.SlurmExecutor(self._folder, max_num_timeout=0)
            executor.update_parameters(
                job_name=self._name,
                time=resources.minutes,
                cpus_per_task=resources.cpus,
                mem=f"{megabytes}M" if megabytes else None,
                gres=resources.gres,
                exclude=",".join(resources.excluded_nodes) or None,
                wckey=None,  # a site that checks these keys refuses submitit's own
                use_srun=False,
                additional_parameters={"no-requeue": True},
            )
            try:
                return executor.submit(work)
            except submitit.core.utils.FailedJobError as error:
                refusal = str(error).strip()
            if "mem" not in refusal.lower():
                break
        raise NoResult(f"Slurm refused the job: {' '.join(refusal.splitlines()[:2])}")

    def result(self, sent: "submitit.Job[T]") -> T:
        """Waits for the job's end, and returns what its function did. Raises NoResult if none."""
        self._wait(sent)
        if shared_files.wait_for([sent.paths.result_pickle], self._stop):
            lost = f"its Slurm job {sent.job_id} ended without a result: lost or pre-empted"
            raise NoResult(f"{lost}; see {sent.paths.stderr}")
        try:
            return sent.result()
        except submitit.core.utils.FailedJobError:
            failed = f"replicheck failed in Slurm job {sent.job_id}; see {sent.paths.stderr}"
            raise NoResult(failed) from None

    def cancel(self) -> None:
        subprocess.run(["scancel", "--me", "--name", self._name], capture_output=True, check=False)

    def _wait(self, sent: "submitit.Job[T]") -> None:
        """Waits until the job has left a result or the queue, or the controller has gone silent."""
        began = time.monotonic()
        while not sent.paths.result_pickle.exists():
            if self._stop.wait(_POLL):
                raise Stopped
            queued, answered = self._queue()
            if answered > began and sent.job_id not in queued:
                return
            if time.monotonic() - max(answered, began) > _SILENCE_SECONDS:
                return

    def _queue(self) -> tuple[set[str], float]:
        """The ids of these jobs, and when Slurm was asked for them. All threads share a query."""
        with self._asking:
            now = time.monotonic()
            if now - self._asked > _QUEUE_SECONDS:
                # --all: without it, jobs in a hidden partition would seem to have ended.
                listing = ["--me", "--all", "--noheader", "--format=%i", "--name", self._name]
                answer = subprocess.run(
                    ["squeue", *listing], capture_output=True, text=True, check=False
                )
                self._asked = time.monotonic()
                if not answer.returncode:
                    self._queued, self._answered = set(answer.stdout.split()), now
            return self._queued, self._answered
