"""Times the gate of one package's upgrade with one small script. Exits 1 above the budget.

Each project is a git repository with a uv.lock. Before the clock starts, both stacks are built and
the baseline's outcomes are kept, as after an earlier pull request. The candidate has none.
`gate.py PIN...` times only those upgrades.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from measure import measured
from uv import find_uv_bin

from replicheck.catalog.catalog import Catalog
from replicheck.provision import prefix
from replicheck.support import paths

BUDGET = 180
PYPROJECT = """
[project]
name = "benchmark"
version = "1.0"
requires-python = "==3.12.*"
dependencies = {}

[tool.uv]
environments = ["sys_platform == 'linux'"]

[tool.replicheck]
scripts = ["{}"]
"""
KERAS = ["tensorflow-cpu==2.19.1", "keras==3.6.0", "tabulate==0.8.10"]
# The project's dependencies, its script, and the exit code that the gate must have.
UPGRADES = {
    "keras==3.9.0": (KERAS, "gate_job.py", 1),
    "tabulate==0.9.0": (KERAS, "gate_job.py", 0),
    "jax==0.8.1": (["jax==0.8.0", "flax==0.12.0", "optax"], "check_loop.py loop jax", 1),
}


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def seconds_of(pin: str, python: Path) -> float:
    dependencies, script, exit_code = UPGRADES[pin]
    shutil.copy(Path(__file__).with_name(script.split()[0]), ".")
    Path("pyproject.toml").write_text(PYPROJECT.format(dependencies, script))
    run(find_uv_bin(), "lock", "--quiet", "--python", python)
    run("git", "init", "--initial-branch=main")
    run("git", "add", ".")
    run("git", "-c", "user.name=benchmark", "-c", "user.email=b@invalid", "commit", "-m", "Pin")
    # Nothing loads this package, so the cases run on the baseline and no more.
    measured("gate", "uv.lock", "uv.lock+iniconfig==2.0.0")
    run(find_uv_bin(), "add", "--quiet", "--no-sync", "--python", python, pin)
    measured("check", "--devices", "2", exit_codes=(0, 1))  # builds the candidate
    return measured("gate", exit_codes=(exit_code,)).seconds


def main() -> None:
    is_missed = False
    with (
        prefix.use_prefix(Catalog().stack("jax", "cpu"), threading.Event()) as built,
        tempfile.TemporaryDirectory() as scratch,
    ):
        # The usual cache, without the outcomes of earlier runs.
        for folder in paths.cache().iterdir():
            if folder.name != "outcomes":
                Path(scratch, folder.name).symlink_to(folder)
        os.environ["REPLICHECK_CACHE"] = scratch
        for pin in sys.argv[1:] or UPGRADES:
            os.chdir(tempfile.mkdtemp(dir=scratch))
            seconds = seconds_of(pin, built / "bin/python")
            print(f"to {pin}: {seconds:.0f} s, of {BUDGET} s", flush=True)
            is_missed |= seconds > BUDGET
    sys.exit(is_missed)


if __name__ == "__main__":
    main()
