"""Chooses the cell that starts next, so that no core waits and no framework is imported twice."""

import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from replicheck.model.cell import Cell
from replicheck.model.expectation import Hangs
from replicheck.model.stack import Stack
from replicheck.support.cancellation import Stopped
from replicheck.support.grouping import grouped

R = TypeVar("R")

_IDLE_PER_JOB = 2  # hung cells hold no core, but they do hold memory


def estimate(cell: Cell) -> float:
    """A rough guess of the cell's seconds. Only the order of the guesses matters."""
    if isinstance(cell.symptom, Hangs):
        return cell.workload.deadline
    framework = cell.workload.framework
    seconds = framework.typical_seconds if framework else 1.0
    return seconds * (1 + cell.devices / 4) * (cell.ranks or 1)


@dataclass(eq=False)
class Batch:
    """The cells that one fork server serves."""

    stack: Stack
    cells: deque[Cell]
    seconds: float  # of those that have not started
    running: int = 0


def batches(cells: Iterable[Cell], jobs: int) -> list[Batch]:
    """Orders the cells stack by stack, the longest first. References lead: others wait for them."""
    by_stack = []
    for of_stack in grouped(cells, lambda cell: cell.stack.name).values():
        own = []
        for alike in grouped(of_stack, _imports).values():
            # One worker takes as long in any order, and the plan's is easier to follow.
            if jobs > 1:
                alike.sort(key=estimate, reverse=True)
            alike.sort(key=lambda cell: not cell.is_reference)
            own.append(Batch(alike[0].stack, deque(alike), sum(map(estimate, alike))))
        by_stack.append(sorted(own, key=lambda batch: -batch.seconds))
    by_stack.sort(key=lambda own: -sum(batch.seconds for batch in own))
    return [batch for own in by_stack for batch in own]


def _imports(cell: Cell) -> tuple[str, ...]:
    return cell.workload.framework.packages if cell.workload.framework else ()


class Schedule(Generic[R]):
    """Runs cells on worker threads, and builds their stacks meanwhile.

    Its state belongs to the thread that iterates; the others send it functions to call.
    """

    def __init__(self, cells: Iterable[Cell], jobs: int, stop: threading.Event) -> None:
        self._waiting = batches(cells, jobs)
        self._jobs = jobs
        self._stop = stop
        self._events: queue.SimpleQueue[Callable[[], Future[R] | None]] = queue.SimpleQueue()
        self._unbuilt: set[str] = set()
        self._running = self._idle = self._jobs_lent = 0
        # With one job, a user counts on one cell at a time.
        self._max_idle = _IDLE_PER_JOB * jobs if jobs > 1 else 0
        self._thread_state = threading.local()

    def leave_a_core_until(self, ended: Future[None]) -> None:
        """Runs one cell less at a time, for the sake of other work."""
        self._jobs_lent = 1
        ended.add_done_callback(lambda _: self._events.put(partial(setattr, self, "_jobs_lent", 0)))

    def results(
        self, work: Callable[[Cell], R], build: Callable[[Stack], object], unbuilt: Collection[str]
    ) -> Iterator[R]:
        """Yields results as they come. After a stop, the cells that had not ended yield nothing."""
        stacks = {b.stack.name: b.stack for b in self._waiting if b.stack.name in unbuilt}
        self._unbuilt = set(stacks)
        with (
            ThreadPoolExecutor(self._jobs + self._max_idle) as workers,
            ThreadPoolExecutor(1) as builder,
        ):
            try:
                for stack in stacks.values():
                    self._submit(builder, partial(build, stack), partial(self._built, stack))
                while True:
                    while batch := self._next():
                        job = partial(self._work, work, batch, self._take(batch))
                        self._submit(workers, job, partial(self._ended, batch))
                    if not (self._running or self._unbuilt):
                        return
                    future = self._events.get()()
                    if future and not isinstance(future.exception(), Stopped):
                        yield future.result()
            except BaseException:
                self._stop.set()
                raise

    @contextlib.contextmanager
    def while_idle(self) -> Iterator[None]:
        """Lets another cell have this one's core. It is called on the cell's own thread."""
        self._events.put(partial(self._count_idle, self._thread_state.batch, 1))
        try:
            yield
        finally:
            self._events.put(partial(self._count_idle, self._thread_state.batch, -1))

    def _next(self) -> Batch | None:
        """Chooses the batch of the next cell, or None if no cell can start now.

        It prefers one that nobody works on, or else the longest: joining a batch may mean a wait
        for its server's import.
        """
        busy = self._running + self._jobs_lent - min(self._idle, self._max_idle)
        if self._stop.is_set() or busy >= self._jobs:
            return None
        ready = (batch for batch in self._waiting if batch.stack.name not in self._unbuilt)
        longest = None
        for batch in ready:
            if not batch.running:
                return batch
            if longest is None or batch.seconds > longest.seconds:
                longest = batch
        return longest

    def _take(self, batch: Batch) -> Cell:
        cell = batch.cells.popleft()
        batch.seconds -= estimate(cell)
        batch.running += 1
        self._running += 1
        if not batch.cells:
            self._waiting.remove(batch)
        return cell

    def _work(self, work: Callable[[Cell], R], batch: Batch, cell: Cell) -> R:
        self._thread_state.batch = batch
        return work(cell)

    def _submit(
        self,
        pool: ThreadPoolExecutor,
        job: Callable[[], Any],
        then: Callable[[Future[Any]], Future[R] | None],
    ) -> None:
        def unless_stopped() -> Any:
            if self._stop.is_set():
                raise Stopped
            return job()

        pool.submit(unless_stopped).add_done_callback(lambda f: self._events.put(partial(then, f)))

    def _built(self, stack: Stack, future: Future[object]) -> None:
        self._unbuilt.remove(stack.name)
        with contextlib.suppress(Stopped):
            future.result()

    def _ended(self, batch: Batch, future: Future[R]) -> Future[R]:
        batch.running -= 1
        self._running -= 1
        return future

    def _count_idle(self, batch: Batch, change: int) -> None:
        batch.running -= change
        self._idle += change
