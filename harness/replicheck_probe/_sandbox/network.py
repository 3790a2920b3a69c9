"""Lets the script reach only the servers that it started, and reports other addresses."""

import contextlib
import errno
import ipaddress
import os
import re
import socket
import struct
from typing import Callable, Collection, List, Set, Tuple

from replicheck_probe._sandbox.private_files import PrivateFiles
from replicheck_probe._system import system_calls as calls
from replicheck_probe._system.paused_call import PausedCall

EFFECTS = (calls.CONNECT, calls.BIND)

# The GPU driver's own daemons, and those that look up the names of users.
_SYSTEM_SOCKETS = re.compile(rb".*/(nvidia[-\w]*|nscd|sss/pipes|systemd/userdb)/[^/]+")
_ALWAYS_ALLOWED = (socket.AF_UNSPEC, 16)  # to disconnect, and netlink, which asks the kernel
_LONGEST_ADDRESS, _LONGEST_SOCKET_PATH = 128, 107
_ADDRESS_AT = {"connect": 1, "bind": 1, "sendto": 4}  # its length is in the next argument
_LISTENING = "0A"


class Network:
    def __init__(
        self,
        files: PrivateFiles,
        threads: Collection[int],
        is_open: bool,
        report: Callable[..., None],
    ) -> None:
        self._files = files
        self._threads = threads  # of the script and its children, as they come and go
        self._is_open = is_open
        self._report = report
        self._blocked: Set[str] = set()

    def handle(self, call: PausedCall) -> None:
        try:
            address = _address_in(call)
            (family,) = struct.unpack_from("H", address.ljust(2, b"\0"))
            if family == socket.AF_UNIX:
                self._on_local_socket(call, address[2:])
            elif family in (socket.AF_INET, socket.AF_INET6):
                self._on_internet(call, *_host_and_port(family, address))
            elif not (self._is_open or family in _ALWAYS_ALLOWED):
                call.fail(errno.ENETUNREACH)
        except (OSError, ValueError, struct.error) as error:
            call.fail(getattr(error, "errno", None) or errno.EINVAL)

    def _on_internet(self, call: PausedCall, host: str, port: int) -> None:
        is_local = _is_local(host)
        name = (
            f"localhost:{port}"
            if is_local
            else f"[{host}]:{port}"
            if ":" in host
            else f"{host}:{port}"
        )
        if call.kind.effect == calls.BIND:
            if port:
                self._report("listens", name)
        elif not (self._is_open or (is_local and self._serves(call, port))):
            # A client may wait for a server of the script's that has yet to start.
            call.fail(errno.ECONNREFUSED if is_local else errno.ENETUNREACH)
            if port:  # without one, the C library is only sorting addresses
                self._block(name)

    def _on_local_socket(self, call: PausedCall, path: bytes) -> None:
        is_bound = call.kind.effect == calls.BIND
        if not path.strip(b"\0") or path.startswith(b"\0"):  # its name is no file
            name = path.replace(b"\0", b"@").decode("utf-8", "replace")
            if not (is_bound or self._is_open or self._has_socket_named(call, name)):
                call.fail(errno.ECONNREFUSED)
            return
        path = path.partition(b"\0")[0]
        start = b"/" if path.startswith(b"/") else call.folder_of(0)
        place = self._files.find(start, path, follows=not is_bound)
        target = self._files.take_over(place.folder, place.name) if is_bound else place.target
        if self._files.is_real(target) and not (self._is_open or _SYSTEM_SOCKETS.fullmatch(target)):
            os.lstat(target)
            call.fail(errno.ECONNREFUSED)
            self._block(os.fsdecode(target))
        elif (place.is_elsewhere or target != place.target) and call.name in _ADDRESS_AT:
            if len(target) > _LONGEST_SOCKET_PATH:
                raise OSError(errno.ENAMETOOLONG, "its private path is too long for a socket")
            index = _ADDRESS_AT[call.name]
            call.point_at(index, struct.pack("H", socket.AF_UNIX) + target)
            call.set_argument(index + 1, len(target) + 3)

    def _block(self, name: str) -> None:
        if name not in self._blocked:
            self._blocked.add(name)
            self._report("blocked", name)

    def _serves(self, call: PausedCall, port: int) -> bool:
        """Whether the script, and nothing else, has a server on this port."""
        sockets = set()
        for table in ("tcp", "tcp6", "udp", "udp6"):
            for row in _rows(call, table):
                if row[1].endswith(f":{port:04X}") and (row[3] == _LISTENING or "udp" in table):
                    sockets.add(row[9])
        is_served = self._owns(sockets)
        if is_served and f"localhost:{port}" in self._blocked:
            self._blocked.remove(f"localhost:{port}")
            self._report("reached", f"localhost:{port}")
        return is_served

    def _has_socket_named(self, call: PausedCall, name: str) -> bool:
        """A connection that is yet to be accepted has the name too, and no inode."""
        rows = _rows(call, "unix")
        return self._owns({row[6] for row in rows if row[7:] == [name] and row[6] != "0"})

    def _owns(self, sockets: Set[str]) -> bool:
        missing = {f"socket:[{inode}]" for inode in sockets}
        for thread in sorted(self._threads):
            with contextlib.suppress(OSError):
                for number in os.listdir(f"/proc/{thread}/fd") if missing else ():
                    with contextlib.suppress(OSError):
                        missing.discard(os.readlink(f"/proc/{thread}/fd/{number}"))
        return bool(sockets) and not missing


def _address_in(call: PausedCall) -> bytes:
    if call.name in _ADDRESS_AT:
        pointer, size = call.arguments[_ADDRESS_AT[call.name] :][:2]
    else:  # it is at the start of the message's header
        pointer, size = struct.unpack("PI", call.read(call.arguments[1], 12))
    return call.read(pointer, min(size & 0xFFFFFFFF, _LONGEST_ADDRESS)) if pointer else b""


def _host_and_port(family: int, address: bytes) -> Tuple[str, int]:
    host = ipaddress.ip_address(address[4:8] if family == socket.AF_INET else address[8:24])
    return str(getattr(host, "ipv4_mapped", None) or host), struct.unpack_from("!H", address, 2)[0]


def _is_local(host: str) -> bool:
    """Whether it is an address of this machine. Binding to it sends nothing."""
    if ipaddress.ip_address(host).is_multicast or host.endswith(".255"):
        return False
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as trial:
        trial.bind((host, 0))
        return True
    return ipaddress.ip_address(host).is_loopback


def _rows(call: PausedCall, table: str) -> List[List[str]]:
    """The kernel's table of sockets in the script's network."""
    path = f"/proc/{call.thread}/net/{table}"
    with contextlib.suppress(FileNotFoundError), open(
        path, encoding="utf-8", errors="replace"
    ) as file:
        return [line.split() for line in file.readlines()[1:]]
    return []
