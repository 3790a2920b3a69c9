"""Measures `check` against running a script by hand on 1, 2 and 4 devices, for the same steps.

`check.py [ROUNDS [JOB]...]`, where a job is such as small-jax. Exits 1 if a target is missed.
"""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import psutil
from measure import REPLICHECK

from replicheck.catalog.catalog import Catalog
from replicheck.provision import prefix
from replicheck.provision.resolver import Resolver

HERE = Path(__file__).absolute().parent
JOBS = [f"{job}-{on}" for job in ("small", "large", "loop") for on in ("tensorflow", "jax")]
MOST_TIME, MOST_MEMORY = 1.0, 1.5


def cost(commands: Sequence[Sequence[str]]) -> tuple[float, float]:
    """Runs the commands in turn. Returns the seconds, and the peak megabytes of one run.

    That is the command with its largest process: a check has more runs at once where they fit.
    """
    began, peak = time.perf_counter(), 0
    for command in commands:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
            process = psutil.Popen(command, cwd=folder, stdout=output, stderr=subprocess.STDOUT)
            while process.poll() is None:
                with contextlib.suppress(psutil.Error):
                    sizes = (run.memory_info().rss for run in process.children(recursive=True))
                    peak = max(peak, process.memory_info().rss + max(sizes, default=0))
                time.sleep(0.1)
            if process.returncode:
                output.seek(0)
                sys.exit(f"{output.read()}\n{' '.join(command)}: exit {process.returncode}")
    return time.perf_counter() - began, peak / 1e6


def compare(job: str, python: Path, rounds: int) -> bool:
    """Prints the medians of alternated rounds, and returns whether they meet the targets."""
    arguments = job.split("-")
    script = str(HERE / ("check_loop.py" if arguments[0] == "loop" else "check_job.py"))
    by_hand = [[str(python), script, *arguments, str(count)] for count in (1, 2, 4)]
    check = [[REPLICHECK, "check", script, "--", *arguments]]
    measured = [(*cost(by_hand), *cost(check)) for _ in range(rounds)]
    hand_seconds, hand_memory, seconds, memory = map(statistics.median, zip(*measured, strict=True))
    print(
        f"{job:18} {seconds:6.1f} s, by hand {hand_seconds:6.1f} s: {seconds / hand_seconds:.2f}x"
        f"   {memory:6.0f} MB, by hand {hand_memory:6.0f} MB: {memory / hand_memory:.2f}x",
        flush=True,
    )
    return bool(seconds <= MOST_TIME * hand_seconds and memory <= MOST_MEMORY * hand_memory)


def main(rounds: str = "3", *jobs: str) -> int:
    (stack,) = Resolver(Catalog(), "cpu").stacks("current")
    with prefix.use_prefix(stack, threading.Event()) as built:
        met = [compare(job, built / "bin/python", int(rounds)) for job in jobs or JOBS]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
