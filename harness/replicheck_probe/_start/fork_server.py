"""Imports a framework once, and forks each cell. Its arguments are SOCKET LIMIT MODULE...

For a user's script it has no MODULE, and finds the script's imports in a file in its folder.

The host sends a request on the socket: a JSON object with two pipes, one for the cell's output and
one for replies. Each reply is a JSON object on one line. It has the cell's `pid` and later its
`status`, or `threads` if the server refuses to fork.
"""

import array
import contextlib
import gc
import importlib
import json
import os
import select
import signal
import socket
import sys
import tempfile
import time
import traceback
from typing import Any, Dict, List, NoReturn

from replicheck_probe._runner import cell, imports, shared_imports
from replicheck_probe._sandbox import namespaces, plan
from replicheck_probe._start import multiprocess, parent, read_list
from replicheck_probe._system import children
from replicheck_probe._system.exchange import Exchange
from replicheck_probe._system.forked import status_of

_SECONDS_TO_CLEAN_UP = 10  # for the sandboxes of a host that was killed


class Server:
    """Forks a cell for each request, and tells the host how each cell ended."""

    def __init__(self, host: socket.socket) -> None:
        self._host = host
        self._reply_pipes: Dict[int, int] = {}  # by the cell's pid
        self._wakeup_reader, self._wakeup_writer = os.pipe()
        os.set_blocking(self._wakeup_writer, False)

    def serve(self) -> NoReturn:
        """Serves requests until the host closes the socket or dies."""
        children.adopt_orphans()
        signal.set_wakeup_fd(self._wakeup_writer)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        while True:
            ready = select.select([self._host.fileno(), self._wakeup_reader], [], [])[0]
            if self._wakeup_reader in ready:
                os.read(self._wakeup_reader, 4096)
                self._reap()
            else:
                self._take_request()

    def _take_request(self) -> None:
        pipes = array.array("i")
        request, extra, _, _ = self._host.recvmsg(1 << 16, socket.CMSG_SPACE(2 * pipes.itemsize))
        if not request:
            until = time.monotonic() + _SECONDS_TO_CLEAN_UP
            while self._reply_pipes and time.monotonic() < until:  # each ends with the host
                time.sleep(0.02)
                self._reap()
            children.kill_children()
            os._exit(0)
        pipes.frombytes(extra[0][2])
        output, reply_pipe = pipes
        # A fork copies only this thread, so a lock that another one held would stay locked.
        threads = len(os.listdir("/proc/self/task"))
        if threads > 1:
            _reply(reply_pipe, threads=threads)
            os.close(reply_pipe)
        else:
            pid = os.fork()
            if not pid:
                self._become_cell(json.loads(request.decode()), output, reply_pipe)
            self._reply_pipes[pid] = reply_pipe
        os.close(output)

    def _reap(self) -> None:
        """Reports the cells that have ended."""
        for pid in list(self._reply_pipes):
            status = status_of(pid)
            if status is not None:
                reply_pipe = self._reply_pipes.pop(pid)
                children.kill_children(spared=self._reply_pipes)  # what that cell left running
                _reply(reply_pipe, status=status)
                os.close(reply_pipe)

    def _become_cell(self, request: Dict[str, Any], output: int, reply_pipe: int) -> NoReturn:
        """Runs the cell in the forked child, without the server's descriptors and handlers."""
        try:
            os.setsid()
            _reply(reply_pipe, pid=os.getpid())
            os.dup2(output, 1)
            os.dup2(output, 2)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            self._host.close()
            for descriptor in (
                output,
                reply_pipe,
                self._wakeup_reader,
                self._wakeup_writer,
                *self._reply_pipes.values(),
            ):
                os.close(descriptor)
            _enter_cell_folder(request["folder"], request["variables"])
            exchange = Exchange(request["folder"])
            if exchange.has(read_list.FILE) or exchange.has(plan.FILE):
                parent.fork(exchange)  # with nothing to trace, this server does the parent's job
            multiprocess.run(request["folder"], may_fork=True)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)


def _enter_cell_folder(folder: str, variables: Dict[str, str]) -> None:
    """Switches from the server's working and temporary folders to the cell's."""
    before = os.getcwd()
    os.chdir(os.path.join(folder, "work"))
    sys.path[:] = [os.getcwd() if entry == before else entry for entry in sys.path]
    os.environ.update(variables)
    tempfile.tempdir = None


def _reply(pipe: int, **fields: int) -> None:
    with contextlib.suppress(BrokenPipeError):  # the host has stopped waiting
        os.write(pipe, json.dumps(fields).encode() + b"\n")


def _preload(modules: List[str], seconds: int) -> None:
    signal.alarm(seconds)  # ends an import that hangs, with or without a host
    gc.set_threshold(cell.GC_THRESHOLD)
    imports.watch()
    for name in modules:
        importlib.import_module(name)
    own = Exchange(os.path.dirname(os.getcwd()))
    if own.has(shared_imports.FILE):
        asked = own.read(shared_imports.FILE)
        os.remove(own.path(shared_imports.FILE))  # a variable in it may be a secret
        with namespaces.read_only_meanwhile(own.folder):
            shared_imports.make(asked)
    signal.alarm(0)
    # A collection in a cell would otherwise write to every object, and so copy every page.
    getattr(gc, "freeze", gc.collect)()


if __name__ == "__main__":
    host = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET, fileno=int(sys.argv[1]))
    host.set_inheritable(False)
    _preload(sys.argv[3:], int(sys.argv[2]))
    Server(host).serve()
