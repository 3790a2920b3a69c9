"""Runs programs on one stack, in batches and side by side."""

import itertools
import json
import math
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, TypeVar

from replicheck.execute.cell_files import LOG, read_evidence
from replicheck.execute.executor import Executor
from replicheck.execute.options import RunOptions
from replicheck.model.cell import Cell
from replicheck.model.frameworks import Framework
from replicheck.model.outcome import Evidence, Outcome
from replicheck.model.stack import Stack
from replicheck.support import digests, paths
from replicheck.support.errors import MachineError
from replicheck.support.grouping import grouped
from replicheck.sweep import judging
from replicheck.sweep.batch import SweepBatch
from replicheck.sweep.judging import Result
from replicheck.sweep.program import Listing, Program
from replicheck.sweep.suite import Suite

T = TypeVar("T")
R = TypeVar("R")

FOLDER = "batches"  # in the sweep's folder; only a batch that failed as a whole stays there


class Workers:
    """The processes, containers or Slurm jobs that run a suite's programs on one stack."""

    def __init__(
        self,
        suite: type[Suite],
        framework: Framework,
        stack: Stack,
        devices: int,
        options: RunOptions,
        folder: Path,
        stop: threading.Event,
    ) -> None:
        self.stack = stack
        self._suite = suite
        self._framework = framework
        self._devices = devices
        self._options = options
        self._folder = folder
        self._stop = stop
        self._executor = Executor(folder, options, stop)
        self._numbers = itertools.count(1)
        self._preparing = threading.Lock()

    def close(self) -> None:
        self._executor.close()

    def listing(self) -> Listing:
        """Asks the release what it has. Raises MachineError if the stack cannot answer."""
        answer, _ = self._execute(self._batch(lister=self._suite.lister))
        return Listing(**answer["listing"])

    def screen(self, programs: Sequence[Program]) -> Iterator[tuple[Program, Result]]:
        """Runs each program once on one device and once on several."""
        return self._results(self._batches_of(programs), with_controls=False)

    def screen_until(
        self, programs: Iterator[Program], until: float
    ) -> Iterator[tuple[Program, Result]]:
        """Like `screen`, but takes programs from an endless supply until the time `until`."""

        def batches() -> Iterator[Sequence[Program]]:
            while time.time() < until:
                yield list(itertools.islice(programs, self._suite.batch_size))

        return self._results(batches(), with_controls=False, until=until)

    def confirm(self, suspects: dict[Program, Result]) -> Iterator[tuple[Program, Result]]:
        """Runs each failing program in a new process. Where values differ, it adds the controls."""
        by_need = grouped(suspects, lambda program: suspects[program].symptom == "differs")
        for with_controls, programs in by_need.items():
            yield from self._results(self._batches_of(programs), with_controls, fresh=True)

    def try_scripts(self, scripts: Sequence[str]) -> Iterator[tuple[str, tuple[int, str] | str]]:
        """Runs stand-alone scripts. Yields each with its status and output, or with an error."""

        def work(script: str) -> tuple[str, tuple[int, str] | str]:
            try:
                ending = self._execute(self._batch(script=script))[0]["script"]
            except MachineError as error:
                return script, str(error)
            return script, (ending["status"], ending["output"])

        return self._side_by_side(work, scripts)

    def _batches_of(self, programs: Sequence[Program]) -> list[Sequence[Program]]:
        """Cuts the programs into batches, which get smaller so that the workers end together."""
        batches: list[Sequence[Program]] = []
        left = len(programs)
        for alike in grouped(programs, lambda program: program.processes).values():
            while alike:
                share = math.ceil(left / self._options.workers)
                size = min(self._suite.batch_size, max(share // 2, min(share, 8)))
                batches.append(alike[:size])
                alike, left = alike[size:], left - len(batches[-1])
        return batches

    def _results(
        self, batches: Iterable[Sequence[Program]], with_controls: bool, **job: Any
    ) -> Iterator[tuple[Program, Result]]:
        def work(programs: Sequence[Program]) -> list[tuple[Program, Result]]:
            tasks = [_task(program, with_controls) for program in programs]
            try:
                batch = self._batch(tasks=tasks, ranks=programs[0].processes, **job)
                answer, evidence = self._execute(batch)
            except MachineError as error:
                return [(program, Result("lost", str(error))) for program in programs]
            names = grouped(evidence.values, lambda name: "/".join(name.split("/")[:2]))
            results = []
            for position, endings in answer["runs"].items():
                runs = {}
                for run, ending in endings.items():
                    prefix = f"{position}/{run}"
                    values = {
                        n[len(prefix) + 1 :]: evidence.values[n] for n in names.get(prefix, ())
                    }
                    runs[run] = Evidence(Outcome(**ending), values, ending.get("log", ""))
                program = programs[int(position)]
                results.append((program, judging.judge(program, runs, self._suite.refusals)))
            return results

        return itertools.chain.from_iterable(self._side_by_side(work, batches))

    def _side_by_side(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Runs `work` in threads, taking an item only when one is free. A stop raises Stopped."""
        waiting, running = iter(items), set[Future[R]]()
        with ThreadPoolExecutor(self._options.workers) as pool:
            try:
                while True:
                    free = self._options.workers - len(running)
                    running |= {pool.submit(work, item) for item in itertools.islice(waiting, free)}
                    if not running:
                        return
                    ended, running = wait(running, return_when=FIRST_COMPLETED)
                    yield from (future.result() for future in ended)
            except BaseException:
                self._stop.set()
                raise

    def _batch(self, **job: Any) -> SweepBatch:
        return SweepBatch(paths.PROBE / "_sweep", ("programs",), self._framework, **job)

    def _cell(self, batch: SweepBatch) -> Cell:
        return Cell(batch, "programs", self.stack, self._devices, self._options.device_kind)

    def _execute(self, batch: SweepBatch) -> tuple[dict[str, Any], Evidence]:
        """Returns the probe's answer and the cell's evidence, or raises MachineError."""
        cell = self._cell(batch)
        if shortage := self._options.gpu_shortage(cell):
            raise MachineError(shortage)
        if self._options.executor == "local":
            with self._preparing:
                self._executor.prepare(self.stack)
        name = f"{self._framework.name}-{self.stack.name}-{next(self._numbers)}"
        folder = self._folder / FOLDER / name
        self._executor.execute(cell, folder, is_first=not batch.script)  # a script is never forked
        evidence = read_evidence(folder)
        if problem := batch.error_in(cell, evidence):
            raise MachineError(f"{problem} (the log is {paths.display_path(folder / LOG)})")
        shutil.rmtree(folder)
        return json.loads(evidence.values["answer"].tobytes()), evidence


def _task(program: Program, with_controls: bool) -> dict[str, object]:
    return {
        "source": program.source(),
        "alone": digests.of_data(program.on_one_device.source()),
        "runs": judging.runs_for(program, with_controls),
    }
