"""`python unprivileged.py CALLS FOLDERS ARGUMENT...` runs replicheck as a user with no privilege.

The kernel refuses it the system CALLS, as a container's profile or Ubuntu's does. If this starts as
root, it becomes `nobody`, and sees FOLDERS even where they lie in root's own.
"""

import ctypes
import os
import struct
import sys
from pathlib import Path

NOBODY = 65534
NUMBERS = {
    "x86_64": {"unshare": 272, "mount": 165, "landlock": 444, "ptrace": 101},
    "aarch64": {"unshare": 97, "mount": 40, "landlock": 444, "ptrace": 117},
}
libc = ctypes.CDLL(None, use_errno=True)


def must(result):
    assert result == 0, os.strerror(ctypes.get_errno())


def expose(folders):
    """In mounts of its own, covers each closed folder above these with an open one."""
    must(libc.unshare(0x20000))
    must(libc.mount(None, b"/", None, 0x44000, None))
    opened = {folder: os.open(folder, os.O_PATH) for folder in sorted(folders)}
    for folder, descriptor in opened.items():
        for parent in reversed(folder.parents):
            if parent.exists() and not parent.stat().st_mode & 0o001:
                must(libc.mount(b"none", bytes(parent), b"tmpfs", 0, b"mode=755"))
        if not folder.exists():
            folder.mkdir(parents=True)
            must(libc.mount(b"/proc/self/fd/%d" % descriptor, bytes(folder), None, 0x5000, None))
    os.chdir(os.getcwd())


def refuse(names):
    steps = [(0x20, 0, 0, 0)]
    for name in names:
        steps += [(0x15, 0, 1, NUMBERS[os.uname().machine][name]), (0x06, 0, 0, 0x50001)]
    code = b"".join(struct.pack("HBBI", *step) for step in [*steps, (0x06, 0, 0, 0x7FFF0000)])
    buffer = ctypes.create_string_buffer(code)
    must(libc.prctl(38, 1, 0, 0, 0))
    must(libc.prctl(22, 2, struct.pack("HP", len(code) // 8, ctypes.addressof(buffer)), 0, 0))


if __name__ == "__main__":
    calls, folders, *arguments = sys.argv[1:]
    if os.getuid() == 0:
        own = [sys.base_prefix, sys.prefix, Path(__file__).parents[1], *folders.split(os.pathsep)]
        expose({Path(folder).resolve() for folder in own})
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    refuse(filter(None, calls.split(",")))
    os.execv(sys.executable, [sys.executable, "-m", "replicheck", *arguments])
