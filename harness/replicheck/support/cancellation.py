"""Stops work on request: catches the signals, interrupts waits and kills child processes."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import filelock


class Stopped(Exception):
    """The run was told to stop before this piece of work ended."""


class Child(Protocol):
    """The part of `subprocess.Popen` that `kill_group` needs."""

    pid: int

    def wait(self) -> object: ...


def kill_group(child: Child) -> None:
    """Kills the process group that the child leads, and waits for the child."""
    # macOS answers EPERM for a group that holds only zombies.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()


@contextlib.contextmanager
def stop_on_signals(given: threading.Event | None = None) -> Iterator[threading.Event]:
    """Yields an event that Ctrl-C, SIGTERM and SIGHUP set. Under nohup, SIGHUP stays ignored."""
    stop = given or threading.Event()
    previous = {}
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN:
            continue
        previous[number] = signal.signal(number, lambda *_: stop.set())
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def file_lock(path: Path, stop: threading.Event) -> Iterator[None]:
    """Holds a lock against other processes and threads. On `stop`, the wait raises Stopped."""
    lock = filelock.FileLock(path)
    try:
        lock.acquire(cancel_check=stop.is_set)
    except filelock.Timeout:
        raise Stopped from None
    try:
        yield
    finally:
        lock.release()
