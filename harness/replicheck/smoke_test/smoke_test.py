"""Runs the parts of a smoke test in turn until the time limit, and keeps its file up to date."""

import contextlib
import platform
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from importlib import metadata
from pathlib import Path

from replicheck.catalog.case import Case
from replicheck.execute.environment import inherited
from replicheck.execute.options import RunOptions
from replicheck.gpus.compatibility import supported_cards
from replicheck.model.frameworks import FRAMEWORK_PACKAGES
from replicheck.model.stack import Stack
from replicheck.record import smoke_test_json
from replicheck.record.smoke_test_json import Part, SmokeTest
from replicheck.record.store import new_run_folder
from replicheck.smoke_test.parts import SWEEPS, Parts, frameworks_in
from replicheck.support.cancellation import Stopped, stop_on_signals
from replicheck.support.errors import BadInput, MachineError
from replicheck.support.paths import write_atomically
from replicheck.support.progress import Progress

_LISTED_PROBLEMS, _LONGEST_LINE = 40, 400
_GPU_PACKAGES = ("nvidia-", "jax-cuda", "jaxlib")
_FOLDERS = re.compile(r"(?<![\w./-])/(?:[^\s/'\"]+/)+")


def run_smoke_test(
    stack: Stack,
    counts: Sequence[int],
    cases: Sequence[Case],
    options: RunOptions,
    time_limit: float,
    progress: Progress,
) -> tuple[SmokeTest, Path]:
    """Returns the record and its file. Of `counts`, it uses those for which there are GPUs."""
    if stack.unavailable:
        raise MachineError(stack.unavailable)
    if not frameworks_in(stack):
        raise BadInput(
            f"{stack.reference} has neither TensorFlow nor JAX; name an interpreter that has one "
            "with --stack"
        )
    counts = _that_fit(counts, stack, options)
    folder = new_run_folder(options.out, "--out")
    file = folder / smoke_test_json.FILE
    with stop_on_signals() as stop, _set_after(time_limit, stop):
        steps = list(_steps(Parts(stack, counts, cases, options, folder, stop, progress)))
        record = _first_record(stack, counts, options, time_limit, [part for part, _ in steps])
        _write(record, file)
        for part, work in steps:
            if stop.is_set():
                break
            progress.doing(f"{part.kind}: {part.subject}")
            _do(part, work)
            progress.note(f"{part.kind}: {part.subject}: {part.result}")
            _write(record, file)
    return record, file


def _that_fit(counts: Sequence[int], stack: Stack, options: RunOptions) -> list[int]:
    if options.device_kind == "cpu":
        return list(counts)
    if problem := options.inventory.problem:
        raise MachineError(f"this host has no GPU to give: {problem}")
    cards = len(supported_cards(stack, options.inventory))
    if not (fitting := [count for count in counts if count <= cards]):
        raise MachineError(f"--devices: needs {min(counts)} GPUs, and this host can give {cards}")
    return fitting


def _steps(parts: Parts) -> Iterator[tuple[Part, Callable[[Part], None]]]:
    """The cells come last, because they take whatever time is left."""
    frameworks = frameworks_in(parts.stack)
    for row in frameworks:
        yield Part(kind="self-test", subject=row.backend), partial(parts.self_test, framework=row)
    for row in frameworks:
        for word in ("correct", "faulty"):
            part = Part(kind="check", subject=f"{row.backend}, {word}")
            yield part, partial(parts.check, framework=row, is_faulty=word == "faulty")
        yield (
            Part(kind="sweep", subject=SWEEPS[row.backend][0]),
            partial(parts.sweep, framework=row),
        )
    yield Part(kind="cells", subject="all cases"), parts.cells


def _do(part: Part, work: Callable[[Part], None]) -> None:
    began = time.monotonic()
    try:
        work(part)
    except Stopped:
        part.summary = "it was stopped before its end"
    except (BadInput, MachineError) as error:
        part.result, part.summary = "error", str(error)
    part.seconds = round(time.monotonic() - began, 1)
    part.summary = _for_the_public(part.summary)
    part.problems = [_for_the_public(line) for line in part.problems[:_LISTED_PROBLEMS]]


def _for_the_public(text: str) -> str:
    """Shortens a line, and takes the host's name and its folders out of it."""
    host = re.escape(socket.gethostname())
    text = re.sub(rf"(?<![A-Za-z0-9]){host}(?![A-Za-z0-9])", "HOST", _FOLDERS.sub(".../", text))
    return " ".join(text.split())[:_LONGEST_LINE]


@contextlib.contextmanager
def _set_after(seconds: float, stop: threading.Event) -> Iterator[None]:
    timer = threading.Timer(seconds, stop.set)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _first_record(
    stack: Stack, counts: Sequence[int], options: RunOptions, time_limit: float, parts: list[Part]
) -> SmokeTest:
    variables = {*inherited(), *options.cell_settings.variables}
    return SmokeTest(
        replicheck=metadata.version("replicheck"),
        started=datetime.now(UTC).replace(microsecond=0),
        time_limit=time_limit,
        device_kind=options.device_kind,
        device_counts=list(counts),
        gpus=[str(card) for card in supported_cards(stack, options.inventory)],
        driver=options.inventory.driver,
        system=platform.platform(),
        packages={
            name: version
            for name, version in sorted(stack.packages.items())
            if name in ("python", *FRAMEWORK_PACKAGES) or name.startswith(_GPU_PACKAGES)
        },
        variables=sorted(variables),
        parts=parts,
    )


def _write(record: SmokeTest, file: Path) -> None:
    write_atomically(file, record.model_dump_json(indent=1) + "\n")
