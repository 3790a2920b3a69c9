"""Moves a process to where every mount is read-only, and the only network is its own loopback."""

import contextlib
import errno
import fcntl
import os
import re
import socket
import struct
from typing import Iterator, Sequence, Tuple

from replicheck_probe._system import libc

# From linux/sched.h, linux/mount.h, linux/sockios.h and linux/capability.h.
_NEW_MOUNTS, _NEW_USER, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _NOT_PASSED_BACK = 0x1, 0x20, 0x1000, 0x4000, 0x80000
_KEPT_OPTIONS = {b"nosuid": 0x2, b"nodev": 0x4, b"noexec": 0x8}  # the kernel lets none be dropped
_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1
_CAPABILITIES_VERSION = 0x20080522
# The script cannot reach such a mount either. EINVAL is for one that another mount hides.
_OUT_OF_REACH = (
    errno.EACCES,
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EINVAL,
    errno.ESTALE,
    errno.ENOTCONN,
)


def can_enter(writable: Sequence[str], has_network: bool) -> bool:
    """Tries it in a child. Ubuntu 24.04 lets a process in, and then refuses all that it does."""
    child = os.fork()
    if not child:
        try:
            enter(writable, has_network)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def enter(writable: Sequence[str], has_network: bool) -> None:
    """Only the `writable` folders and /proc stay writable."""
    with _in_new(_NEW_MOUNTS | (0 if has_network else _NEW_NETWORK)):
        _make_read_only([os.fsencode(folder) for folder in writable])
        os.chdir(os.getcwd())
        if not has_network:
            with socket.socket() as any_socket:
                fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


@contextlib.contextmanager
def read_only_meanwhile(writable: str) -> Iterator[None]:
    """Inside the block, only that folder is writable. The network is gone for good."""
    with _in_new(_NEW_MOUNTS | _NEW_NETWORK), open("/proc/self/ns/mnt", "rb") as mounts:
        folder = os.getcwd()
        libc.call("unshare", _NEW_MOUNTS)
        _make_read_only([os.fsencode(writable)])
        os.chdir(folder)
        yield
        libc.call("setns", mounts.fileno(), _NEW_MOUNTS)
        os.chdir(folder)


@contextlib.contextmanager
def _in_new(kinds: int) -> Iterator[None]:
    """Enters new namespaces. A user who had no right to do so has it only inside the block."""
    user, group, has_own_user = os.getuid(), os.getgid(), False
    try:
        libc.call("unshare", kinds)  # root would lose its right to read other users' files
    except PermissionError:
        libc.call("unshare", kinds | _NEW_USER)
        has_own_user = True
        maps = (
            ("setgroups", "deny"),
            ("uid_map", f"{user} {user} 1"),
            ("gid_map", f"{group} {group} 1"),
        )
        for name, text in maps:
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    yield
    if has_own_user:
        libc.call("capset", struct.pack("Ii", _CAPABILITIES_VERSION, 0), bytes(24))


def _make_read_only(writable: Sequence[bytes]) -> None:
    libc.call("mount", None, b"/", None, _RECURSIVE | _NOT_PASSED_BACK, None)
    for folder in writable:
        libc.call("mount", folder, folder, None, _BIND, None)
    for place, flags in dict(_mounts()).items():
        if place not in writable and not (place + b"/").startswith(b"/proc/"):
            try:
                libc.call("mount", None, place, None, _REMOUNT | _BIND | _READ_ONLY | flags, None)
            except OSError as error:
                if error.errno not in _OUT_OF_REACH:
                    raise


def _mounts() -> Iterator[Tuple[bytes, int]]:
    with open("/proc/self/mountinfo", "rb") as table:
        for line in table.readlines():
            place, options = line.split(b" ")[4:6]
            place = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code.group(1), 8)]), place)
            yield place, sum(_KEPT_OPTIONS.get(option, 0) for option in options.split(b","))
