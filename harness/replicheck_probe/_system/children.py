"""Finds and ends the processes that a cell started, even those that left its session."""

import contextlib
import ctypes
import os
import signal
import sys
import time
from typing import Collection, Dict, List

_PR_SET_CHILD_SUBREAPER = 36
_ROUNDS = 200  # a process may fork while it is being killed


def adopt_orphans() -> None:
    """Makes this process, and not init, the parent of its orphaned descendants. Linux only."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_children(spared: Collection[int] = ()) -> None:
    """Kills every child but those spared. Their own children are then adopted, and killed next."""
    if sys.platform != "linux":
        return
    for _ in range(_ROUNDS):
        to_kill = [pid for pid in _children_by_parent().get(os.getpid(), ()) if pid not in spared]
        if not to_kill:
            return
        for pid in to_kill:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, os.WNOHANG)
        time.sleep(0.01)


def _children_by_parent() -> Dict[int, List[int]]:
    by_parent: Dict[int, List[int]] = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            parent = int(file.read().rpartition(b")")[2].split()[1])
            by_parent.setdefault(parent, []).append(int(name))
    return by_parent
