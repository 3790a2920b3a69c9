"""A parent process for a cell. It outlives the cell, to end what the cell left running.

It also traces the cell, if the host asks for a sandbox or for a list of the files that it reads.
"""

import contextlib
import os
import resource
import signal
import sys
from typing import NoReturn, Union

from replicheck_probe._sandbox import macos, plan
from replicheck_probe._sandbox.linux import Sandbox
from replicheck_probe._start import read_list
from replicheck_probe._start.read_list import ReadList
from replicheck_probe._system import children
from replicheck_probe._system.exchange import Exchange
from replicheck_probe._system.forked import exit_status


def fork(exchange: Exchange) -> None:
    """Forks, and returns only in the child. The parent waits, and ends with the same status."""
    if sys.platform != "linux":
        if exchange.has(plan.FILE):
            macos.enter(exchange)
        return
    children.adopt_orphans()
    watcher: Union[Sandbox, ReadList, None] = None
    if exchange.has(plan.FILE):
        watcher = Sandbox(exchange)
    elif exchange.has(read_list.FILE):
        watcher = ReadList(exchange)
    pid = watcher.tracer.fork() if watcher else os.fork()
    if not pid:
        if watcher:
            watcher.start_in_child()
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # in a shell, the cell gets its own
    signal.signal(signal.SIGUSR1, lambda number, _: os.kill(pid, number))
    # The cell cannot, while native code holds its interpreter.
    ending = exchange.end_with_host(watcher.clean_up if watcher else None)
    try:
        status = watcher.tracer.serve(pid, watcher.handle) if watcher else os.waitpid(pid, 0)[1]
    except Exception as error:
        failure = f"replicheck's own code failed while tracing the cell ({error!r})"
        if not exchange.host_has_died():
            exchange.write("report.json", {"kind": "error", "message": failure})
        status = 1 << 8
    finally:
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        if exchange.host_has_died():
            ending.join()
    children.kill_children()
    end_with(exit_status(status))


def end_with(status: int) -> NoReturn:
    """Ends this process with an exit status, or by the signal that a negative one stands for."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 1)
