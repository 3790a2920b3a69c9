"""The speed and the memory of a long sweep of JAX. Exits 1 if a budget is missed.

`python benchmarks/sweep.py [BUDGET [FLAG...]]`; the default is an hour of combinations. The memory
is that of replicheck and all its workers, sampled each second. The record stays in reports/runs/.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from measure import REPLICHECK, measured

from replicheck.record.sweep_json import read_sweep
from replicheck.support import thread_pool
from replicheck.sweep.plan import DEFAULT_STACK

LEAST_SPEED = 2.0  # programs a second, for each core
MOST_GROWTH = 1.25  # from the first quarter of the combinations to the last


def megabytes(host: psutil.Process) -> tuple[float, float]:
    """The memory of the host alone, and with its workers. Shared pages count once."""
    own = together = 0.0
    with contextlib.suppress(psutil.Error):
        together = own = host.memory_full_info().pss
        for child in host.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                together += child.memory_full_info().pss
    return own / 1e6, together / 1e6


def main(budget: str = "1h", *flags: str) -> int:
    measured("stacks", "build", DEFAULT_STACK)
    samples = []
    with tempfile.TemporaryDirectory() as name, Path(name, "log").open("w+") as log:
        out = Path("reports/runs", f"benchmark-sweep-{time.time():.0f}")
        command = [REPLICHECK, "sweep", "--suite=jax", f"--budget={budget}", f"--out={out}", *flags]
        host = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        while host.poll() is None:
            if "Random combinations" in Path(log.name).read_text():
                samples.append((time.monotonic(), *megabytes(host)))
            time.sleep(1)
        if host.returncode not in (0, 1):
            sys.exit(Path(log.name).read_text())
        sweep = read_sweep(out)
    speeds = []
    for title, stage in (("first pass", sweep.first_pass), ("combinations", sweep.combinations)):
        speeds.append(stage.programs / stage.seconds / thread_pool.default_jobs())
        print(
            f"{title}: {stage.programs} programs in {stage.seconds:.0f} s, "
            f"{speeds[-1]:.2f} a second a core (budget {LEAST_SPEED:g})"
        )
    print(f"shrinking and confirming: {sweep.examining_seconds:.0f} s")
    peaks = []
    for quarter in range(4):
        start, length = samples[0][0], sweep.combinations.seconds / 4
        own = [sample for sample in samples if (sample[0] - start) // length == quarter]
        peaks.append(max(together for *_, together in own))
        print(f"quarter {quarter + 1}: peak {peaks[-1]:.0f} MB, host {own[-1][1]:.0f} MB")
    return min(speeds) < LEAST_SPEED or peaks[-1] > MOST_GROWTH * peaks[0]


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
