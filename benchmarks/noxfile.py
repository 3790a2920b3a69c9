"""The peer of `matrix.py`: what a user would write with nox, at its fastest.

A session a stack, and a fresh interpreter a cell. All sessions feed one pool, so no core waits
between stacks and nox starts once. It judges nothing.
"""

import json
import os
import signal
import subprocess
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import nox

PLAN = json.loads(Path(os.environ["PEER_PLAN"]).read_text())
POOL = ThreadPoolExecutor(PLAN["jobs"])
STARTED: list[Future[None]] = []

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "always"


def run_cell(python: str, cell: dict[str, Any]) -> None:
    folder = Path(cell["folder"])
    with (folder / "log.txt").open("wb") as log:
        child = subprocess.Popen(
            [python, "-m", "replicheck_probe", folder],
            cwd=folder / "work",
            env=cell["variables"],
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    timeout = threading.Timer(cell["deadline"], os.killpg, (child.pid, signal.SIGKILL))
    timeout.start()
    _, child.returncode, usage = os.wait4(child.pid, 0)
    timeout.cancel()
    (folder / "usage.json").write_text(json.dumps({"cpu_clock": usage.ru_utime + usage.ru_stime}))


def define(name: str, stack: dict[str, Any]) -> None:
    # On top of the built stack: the very same packages, with their bytecode compiled.
    @nox.session(name=name, python=stack["python"], venv_params=["--system-site-packages"])
    def cells(session: nox.Session) -> None:
        python = os.path.join(session.bin, "python")
        STARTED.extend(POOL.submit(run_cell, python, cell) for cell in stack["cells"])


for name, stack in PLAN["stacks"].items():
    define(name, stack)


@nox.session(python=False)
def wait(session: nox.Session) -> None:
    for future in STARTED:
        future.result()
