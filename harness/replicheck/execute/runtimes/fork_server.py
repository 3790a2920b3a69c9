"""Fork servers: each imports one stack's framework once, and gives every cell a process."""

import contextlib
import json
import os
import select
import socket
import subprocess
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path

from replicheck.execute.watch import STARTUP_LIMIT
from replicheck.support.cancellation import Stopped, kill_group
from replicheck.support.errors import MachineError
from replicheck.support.temporary import temporary_folder

# After so many faults, the cells of that stack and framework get fresh interpreters.
_FAULTS_ALLOWED = 2

Variables = Callable[[Path], Mapping[str, str]]  # the environment, for a scratch folder


class ServerLost(MachineError):
    """The fork server died before it reported how the cell ended, so the cell has no outcome."""


class ForkedChild:
    """A server's child, with as much of `subprocess.Popen` as a runtime needs."""

    def __init__(self, output: int, status_pipe: int) -> None:
        self.stdout = open(output, "rb", buffering=0)  # noqa: SIM115
        self.status_pipe = open(status_pipe, "rb", buffering=0)  # noqa: SIM115
        self.pid = 0
        self.returncode: int | None = None
        self.is_lost = False

    def listen(self, seconds: float) -> None:
        """Waits up to `seconds` for the server to report the child's pid or its exit status."""
        if self.returncode is None and select.select([self.status_pipe], [], [], seconds)[0]:
            lines = self.status_pipe.read(select.PIPE_BUF).splitlines()
            messages = {}
            for line in lines:
                messages.update(json.loads(line))
            self.pid = messages.get("pid", self.pid)
            self.returncode = messages.get("status")
            self.is_lost = not lines or "threads" in messages

    def poll(self) -> int | None:
        self.listen(0)
        return self.returncode

    def wait(self) -> int | None:
        while self.returncode is None and not self.is_lost:
            self.listen(1)
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def close(self) -> None:
        self.stdout.close()
        self.status_pipe.close()


class _ForkServer:
    """One server process, with its socket and its scratch folder."""

    def __init__(self, python: Path, modules: Sequence[str], variables: Variables) -> None:
        self.users = 0
        self._folder = contextlib.ExitStack()
        scratch = self.scratch = self._folder.enter_context(temporary_folder())
        for part in ("home", "tmp", "work"):
            (scratch / part).mkdir()
        self.log = scratch / "log"
        self._variables = variables(scratch)
        self._socket, server_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        arguments = [str(server_end.fileno()), str(round(STARTUP_LIMIT)), *modules]
        with server_end, self.log.open("wb") as log:
            self._process = subprocess.Popen(
                [python, "-m", "replicheck_probe._start.fork_server", *arguments],
                cwd=scratch / "work",
                env=self._variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[server_end.fileno()],
                start_new_session=True,
            )

    def request_fork(self, scratch: Path, variables: Mapping[str, str]) -> ForkedChild:
        """Asks the server to fork a child for the cell in `scratch`."""
        # Only what differs: the rest is as the framework's import has left it.
        own = {name: text for name, text in variables.items() if text != self._variables.get(name)}
        request = json.dumps({"folder": str(scratch), "variables": own}).encode()
        output, status_pipe = os.pipe(), os.pipe()
        with contextlib.suppress(ConnectionError):  # a dead server shows as a closed status pipe
            socket.send_fds(self._socket, [request], [output[1], status_pipe[1]])
        os.close(output[1])
        os.close(status_pipe[1])
        return ForkedChild(output[0], status_pipe[0])

    def close(self) -> None:
        self._socket.close()
        kill_group(self._process)
        self._folder.close()


class ForkServers:
    """A run's fork servers. Above `capacity`, the least recently used idle ones are closed."""

    def __init__(self, capacity: int, stop: threading.Event) -> None:
        self._capacity = capacity
        self._stop = stop
        self._lock = threading.Lock()
        self._servers: dict[Hashable, _ForkServer] = {}
        self._faults = Counter[Hashable]()
        self.folders: list[Path] = []  # the scratch folder of each server that was started

    @contextlib.contextmanager
    def fork(
        self,
        key: Hashable,
        python: Path,
        modules: Sequence[str],
        of_server: Variables,
        scratch: Path,
        variables: Mapping[str, str],
    ) -> Iterator[tuple[ForkedChild, bytes] | None]:
        """Forks a cell. Yields the child and what the import printed, or None if servers fail.

        Cells share a server if they have the same Python, modules and `key`.
        """
        key = (key, python, variables.get("PYTHONUSERBASE"), *modules)
        while server := self._acquire(key, lambda: _ForkServer(python, modules, of_server)):
            child = None
            try:
                child = server.request_fork(scratch, variables)
                while not (child.pid or child.is_lost or child.returncode is not None):
                    if self._stop.is_set():
                        raise Stopped
                    child.listen(0.1)
                if child.pid:
                    yield child, server.log.read_bytes()
                    return
            finally:
                is_healthy = bool(child and child.pid and not child.is_lost)
                self._release(key, server, is_healthy)
                if child:
                    child.close()
        yield None

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    def _acquire(self, key: Hashable, start: Callable[[], _ForkServer]) -> _ForkServer | None:
        """Returns the key's server, started if need be, or None after too many faults."""
        with self._lock:
            if self._faults[key] >= _FAULTS_ALLOWED:
                return None
            if (server := self._servers.pop(key, None)) is None:
                server = start()
                self.folders.append(server.scratch)
            self._servers[key] = server
            server.users += 1
            idle = [other for other, held in self._servers.items() if not held.users]
            surplus = idle[: max(0, len(self._servers) - self._capacity)]
            ended = [self._servers.pop(other) for other in surplus]
        for old in ended:
            old.close()
        return server

    def _release(self, key: Hashable, server: _ForkServer, is_healthy: bool) -> None:
        with self._lock:
            server.users -= 1
            if not is_healthy and self._servers.get(key) is server:
                self._faults[key] += 1
                del self._servers[key]
            should_close = self._servers.get(key) is not server and not server.users
        if should_close:
            server.close()
