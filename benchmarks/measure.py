"""What one command of replicheck costs."""

import contextlib
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

REPLICHECK = str(Path(sys.executable).with_name("replicheck"))


@dataclass(frozen=True)
class Cost:
    seconds: float
    own_cpu: float  # of the host process alone, as is its memory; both are sampled
    megabytes: float
    idle: float  # seconds, summed over the machine's cores


def measured(*arguments: str, exit_codes: tuple[int, ...] = (0,)) -> Cost:
    """Runs replicheck with these arguments, and returns the cost. Exits if the command fails."""
    peak, cpu = 0, 0.0
    with tempfile.TemporaryFile("w+") as output:
        began, idle_before = time.perf_counter(), psutil.cpu_times().idle
        host = psutil.Popen([REPLICHECK, *arguments], stdout=output, stderr=subprocess.STDOUT)
        while host.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak, cpu = max(peak, host.memory_info().rss), sum(host.cpu_times()[:2])
            time.sleep(0.01 if time.perf_counter() - began < 5 else 0.1)
        seconds = time.perf_counter() - began
        if host.returncode not in exit_codes:
            output.seek(0)
            sys.exit(f"{output.read()}\nreplicheck {' '.join(arguments)}: exit {host.returncode}")
    return Cost(seconds, cpu, peak / 1e6, psutil.cpu_times().idle - idle_before)
