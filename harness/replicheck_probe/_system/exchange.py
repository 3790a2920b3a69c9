"""The folder through which a cell and the host talk.

request.json  what to run
lifeline      a named pipe that the host holds open
started.json  the versions imported; the deadline counts from its appearance
devices.json  the devices found, as soon as the framework has started them
stack.txt     every thread's Python stack, written on SIGUSR1
shared/       of a user's script: the weights and batches that its runs leave for each other
trace.json    of a user's script: what the probe has seen so far (see _check/trace.py)
observations.npz the same, for the values of its steps
milestones.json  of a user's script: how far it has come, and when
values.npz    what the script recorded
report.json   how it ended; written last
reads.list    if the host made it: the paths that the cell reads (see _start/read_list.py)
imports.list  the same, for the modules that it imports (see _runner/imports.py)
features.json the same, for what a user's script uses (see _check/script/features.py)
shared-imports.json, wanted-imports.json  of a user's script: see _runner/shared_imports.py
sandbox.json  of a user's script: what it may write and reach (see _sandbox/)
sandbox.log   what it wrote, and what it was refused
training      of a user's script: made at its first checked call or recorded value
keys          with --pdb: a named pipe that carries what the user types
paused.json   the debugger has stopped the cell, and no deadline counts any more

`cpu_clock` in started.json and report.json is the process's CPU time then, for the benchmark.
"""

import json
import os
import re
import signal
import sys
import threading
from typing import Any, Callable, Dict, Optional

from replicheck_probe._system import children

# TensorFlow says what went wrong after pages of tracebacks.
_MESSAGE_HEAD, _MESSAGE_TAIL = 16000, 4000


class Exchange:
    """Reads and writes the JSON files in that folder. A reader never sees half a file."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._is_orphaned = False

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def has(self, name: str) -> bool:
        return os.path.exists(self.path(name))

    def read(self, name: str) -> Any:
        with open(self.path(name), encoding="utf-8") as file:
            return json.load(file)

    def write(self, name: str, content: Any) -> None:
        with open(self.path(name + ".draft"), "w", encoding="utf-8") as file:
            json.dump(content, file)
        os.replace(self.path(name + ".draft"), self.path(name))

    def end_with_host(self, last_step: Optional[Callable[[], None]] = None) -> threading.Thread:
        """Starts a thread that kills this process, its group and its children if the host dies.

        The thread waits on the lifeline pipe, which closes even if the host gets SIGKILL.
        `last_step` runs once the children are dead.
        """
        # Not blocking, or it would wait for a dead host.
        lifeline = os.open(self.path("lifeline"), os.O_RDONLY | os.O_NONBLOCK)
        os.set_blocking(lifeline, True)
        children.adopt_orphans()

        def wait() -> None:
            os.read(lifeline, 1)
            self._is_orphaned = True
            children.kill_children()
            try:
                if last_step:
                    last_step()
                elif self.has("sandbox.json") and sys.platform == "linux":
                    # The group has the parent, which has the script's private files to remove.
                    os.kill(os.getpid(), signal.SIGKILL)
            finally:
                os.killpg(0, signal.SIGKILL)

        thread = threading.Thread(target=wait, name="replicheck-lifeline", daemon=True)
        thread.start()
        return thread

    def host_has_died(self) -> bool:
        try:
            lifeline = os.open(self.path("lifeline"), os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            return self._is_orphaned  # or else the script has removed it
        try:
            return not os.read(lifeline, 1)
        except BlockingIOError:
            return False
        finally:
            os.close(lifeline)


def described(error: BaseException) -> Dict[str, Any]:
    """Returns the fields of report.json that describe an exception."""
    kind, text = type(error), str(error)
    if len(text) > _MESSAGE_HEAD + _MESSAGE_TAIL:
        text = _without_repeated_frames(text)
    if len(text) > _MESSAGE_HEAD + _MESSAGE_TAIL:
        text = f"{text[:_MESSAGE_HEAD]}\n[...]\n{text[-_MESSAGE_TAIL:]}"
    return {
        "type": kind.__name__,
        "module": kind.__module__,
        "bases": [base.__name__ for base in kind.__mro__[1:]],
        # Through UTF-8, because JSON readers refuse the lone surrogates that a str can hold.
        "message": text.encode("utf-8", "replace").decode("utf-8"),
    }


def with_its_type(error: BaseException) -> str:
    """Returns an exception as the last line of a traceback has it."""
    return "{type}: {message}".format(**described(error))


def _without_repeated_frames(text: str) -> str:
    """TensorFlow puts a traceback for each device that failed before the error's own words."""
    parts = re.split(r'(^ +File ".*\n)', text, flags=re.MULTILINE)
    seen = set()
    for i in range(1, len(parts), 2):
        if parts[i] in seen:
            parts[i] = ""
        seen.add(parts[i])
    return "".join(parts)
