"""Removes the containers of runs that were killed. A container names its owner in a label."""

import contextlib
import os
import socket
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Self

from docker import DockerClient
from docker.errors import APIError

OWNER_LABEL = "replicheck.owner"


@dataclass(frozen=True)
class Owner:
    """Identifies the process that started a container.

    A pid alone would not do: it is reused, and means nothing in another namespace.
    """

    host: str
    boot: str
    namespace: str
    pid: str
    started: str

    @classmethod
    def this_process(cls) -> Self:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii").strip()
        pid = str(os.getpid())
        return cls(
            socket.gethostname(),
            boot,
            os.readlink("/proc/self/ns/pid"),
            pid,
            _state_and_start(pid)[1],
        )

    @property
    def label(self) -> str:
        return " ".join(astuple(self))

    def is_known_dead(self, to: "Owner") -> bool:
        """Whether the process `to` can tell for certain that this owner has ended."""
        if self.boot != to.boot:
            return self.host == to.host
        if self.namespace != to.namespace:
            return False
        try:
            os.kill(int(self.pid), 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass  # another user's
        try:
            state, started = _state_and_start(self.pid)
        except OSError:
            return False  # /proc hides other users' processes
        return state == "Z" or started != self.started


def _state_and_start(pid: str) -> tuple[str, str]:
    """Returns a process's state, and its start in ticks since boot.

    Unlike psutil's start time, that does not change when the clock is set.
    """
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode("ascii").split()
    return fields[0], fields[19]


def remove_orphans(client: DockerClient) -> None:
    me = Owner.this_process()
    for container in client.api.containers(all=True, filters={"label": OWNER_LABEL}):
        words = container["Labels"][OWNER_LABEL].split()
        if len(words) == len(astuple(me)) and Owner(*words).is_known_dead(to=me):
            with contextlib.suppress(APIError):  # another run is sweeping it too
                client.api.remove_container(container["Id"], force=True)
