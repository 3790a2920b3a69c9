"""Runs the command line in a fork of a process that has already imported replicheck.

Importing takes most of the time of a short command, and the tests give hundreds of them. Each still
gets a process of its own, with its own folder, variables and streams.
"""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

import replicheck.__main__
from replicheck.cli.app import COMMANDS

_server = multiprocessing.get_context("forkserver")
# Each fork runs pytest's own script again, as far as its imports.
_server.set_forkserver_preload(
    ["pytest", *(f"replicheck.cli.{name.replace('-', '_')}" for name in COMMANDS)]
)
_FIRST_ENVIRONMENT = dict(os.environ)


def suits(env):
    """Whether a fork can stand in for a new process with these variables.

    It cannot if one differs that Python or the consoles read only as they start.
    """
    changed = {name for name, _ in env.items() ^ _FIRST_ENVIRONMENT.items()}
    return not any(name.startswith("PYTHON") or name == "COLUMNS" for name in changed)


def run(arguments, folder, env, typed, timeout):
    """Returns the exit code, the standard output and the standard error."""
    with tempfile.TemporaryDirectory() as scratch:
        streams = [Path(scratch, name) for name in ("stdin", "stdout", "stderr")]
        streams[0].write_text(typed)
        process = _server.Process(target=_main, args=(arguments, folder, env, streams))
        process.start()
        try:
            process.join(timeout)
            assert process.exitcode is not None, f"{arguments} did not end in {timeout} seconds"
        finally:
            process.kill()
        return process.exitcode, streams[1].read_text(), streams[2].read_text()


def _main(arguments, folder, env, streams):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in enumerate(streams):
        with path.open("a" if descriptor else "r") as file:
            os.dup2(file.fileno(), descriptor)
    sys.argv = ["replicheck", *arguments]
    with open(0, closefd=False) as sys.stdin:  # multiprocessing has closed the first one
        replicheck.__main__.main()
