"""Has Landlock refuse every write outside some folders. It needs Linux 5.13 and no privilege."""

import os
import stat
import struct
from typing import Sequence

from replicheck_probe._system import libc
from replicheck_probe._system.system_calls import O_PATH

# From linux/landlock.h.
_CREATE_RULES, _ADD_RULE, _RESTRICT = 444, 445, 446
_ASK_FOR_VERSION = _BENEATH_A_PATH = 1
_WRITE_FILE, _REMOVE_AND_MAKE, _MOVE, _TRUNCATE = 0x2, 0x1FF0, 0x2000, 0x4000


def restrict(writable: Sequence[str]) -> None:
    """Confines this process and all that it starts, or raises OSError."""
    version = libc.call("syscall", _CREATE_RULES, 0, 0, _ASK_FOR_VERSION)
    of_files = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    everything = of_files | _REMOVE_AND_MAKE | (_MOVE if version >= 2 else 0)
    rules = libc.call("syscall", _CREATE_RULES, struct.pack("Q", everything), 8, 0)
    for folder in writable:
        _allow(rules, folder, everything)
    for path in ("/proc", *filter(_holds_devices, (f"/dev/{name}" for name in os.listdir("/dev")))):
        _allow(rules, path, of_files)
    libc.give_up_new_privileges()
    libc.call("syscall", _RESTRICT, rules, 0)
    os.close(rules)


def _holds_devices(path: str) -> bool:
    mode = os.lstat(path).st_mode
    return stat.S_ISCHR(mode) or (stat.S_ISDIR(mode) and path != "/dev/shm")


def _allow(rules: int, path: str, access: int) -> None:
    descriptor = os.open(path, O_PATH)
    libc.call(
        "syscall", _ADD_RULE, rules, _BENEATH_A_PATH, struct.pack("=Qi", access, descriptor), 0
    )
    os.close(descriptor)
