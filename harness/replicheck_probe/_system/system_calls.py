"""The system calls that take a path or an address, with their numbers on x86-64 and on Arm."""

from typing import Dict, NamedTuple, Optional, Tuple

# What a call does with its arguments.
OPEN, EXECUTE, LOOK_UP, ACCESS, ENTER = "open", "execute", "look up", "access", "enter"
CREATE, WRITE, REMOVE, MOVE, LINK = "create", "write", "remove", "move", "link"
LIST, WHERE, CONNECT, BIND = "list", "where", "connect", "bind"
# Their paths cannot be seen, or they are new forms of others. Programs do without them.
UNAVAILABLE = "unavailable"

O_PATH = 0o10000000  # old builds of Python lack it
AT_NO_FOLLOW, AT_REMOVE_FOLDER, AT_FOLLOW, AT_EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
# The kernel ignores the folder's descriptor for an absolute path. With this one, a call that opens
# or looks up a path is not paused.
NOT_PAUSED = 0x7FFFFF00


class SystemCall(NamedTuple):
    x86_64: int
    aarch64: Optional[int]
    effect: str
    paths: Tuple[int, ...] = ()  # which arguments are paths. With none, the first is a descriptor
    at: bool = False  # the argument before each path is the descriptor of its folder
    follows: bool = True  # a link at the end of the path, unless the flags say otherwise
    flags: Optional[int] = None  # which argument has them
    # The kernel lets it go on by itself unless this argument has (or lacks) one of these bits.
    only_if: Optional[Tuple[int, int, bool]] = None


_C = SystemCall
CALLS: Dict[str, SystemCall] = {
    "open": _C(2, None, OPEN, (0,), flags=1),
    "openat": _C(257, 56, OPEN, (1,), True, flags=2),
    "creat": _C(85, None, OPEN, (0,)),
    "execve": _C(59, 221, EXECUTE, (0,)),
    "execveat": _C(322, 281, EXECUTE, (1,), True, flags=4),
    "stat": _C(4, None, LOOK_UP, (0,)),
    "lstat": _C(6, None, LOOK_UP, (0,), follows=False),
    "newfstatat": _C(262, 79, LOOK_UP, (1,), True, flags=3, only_if=(3, AT_EMPTY_PATH, False)),
    "statx": _C(332, 291, LOOK_UP, (1,), True, flags=2, only_if=(2, AT_EMPTY_PATH, False)),
    "statfs": _C(137, 43, LOOK_UP, (0,)),
    "readlink": _C(89, None, LOOK_UP, (0,), follows=False),
    "readlinkat": _C(267, 78, LOOK_UP, (1,), True, follows=False),
    "getxattr": _C(191, 8, LOOK_UP, (0,)),
    "lgetxattr": _C(192, 9, LOOK_UP, (0,), follows=False),
    "listxattr": _C(194, 11, LOOK_UP, (0,)),
    "llistxattr": _C(195, 12, LOOK_UP, (0,), follows=False),
    "inotify_add_watch": _C(254, 27, LOOK_UP, (1,)),
    "access": _C(21, None, ACCESS, (0,)),
    "faccessat": _C(269, 48, ACCESS, (1,), True),
    "faccessat2": _C(439, 439, ACCESS, (1,), True, flags=3),
    "chdir": _C(80, 49, ENTER, (0,)),
    "mkdir": _C(83, None, CREATE, (0,)),
    "mkdirat": _C(258, 34, CREATE, (1,), True),
    "mknod": _C(133, None, CREATE, (0,)),
    "mknodat": _C(259, 33, CREATE, (1,), True),
    "symlink": _C(88, None, CREATE, (1,)),
    "symlinkat": _C(266, 36, CREATE, (2,), True),
    "truncate": _C(76, 45, WRITE, (0,)),
    "chmod": _C(90, None, WRITE, (0,)),
    "fchmod": _C(91, 52, WRITE),
    "fchmodat": _C(268, 53, WRITE, (1,), True),
    "fchmodat2": _C(452, 452, WRITE, (1,), True, flags=3),
    "chown": _C(92, None, WRITE, (0,)),
    "lchown": _C(94, None, WRITE, (0,), follows=False),
    "fchown": _C(93, 55, WRITE),
    "fchownat": _C(260, 54, WRITE, (1,), True, flags=4),
    "utime": _C(132, None, WRITE, (0,)),
    "utimes": _C(235, None, WRITE, (0,)),
    "futimesat": _C(261, None, WRITE, (1,), True),
    "utimensat": _C(280, 88, WRITE, (1,), True, flags=3),
    "setxattr": _C(188, 5, WRITE, (0,)),
    "lsetxattr": _C(189, 6, WRITE, (0,), follows=False),
    "fsetxattr": _C(190, 7, WRITE),
    "removexattr": _C(197, 14, WRITE, (0,)),
    "lremovexattr": _C(198, 15, WRITE, (0,), follows=False),
    "fremovexattr": _C(199, 16, WRITE),
    "unlink": _C(87, None, REMOVE, (0,)),
    "unlinkat": _C(263, 35, REMOVE, (1,), True, flags=2),
    "rmdir": _C(84, None, REMOVE, (0,)),
    "rename": _C(82, None, MOVE, (0, 1)),
    "renameat": _C(264, 38, MOVE, (1, 3), True),
    "renameat2": _C(316, 276, MOVE, (1, 3), True, flags=4),
    "link": _C(86, None, LINK, (0, 1)),
    "linkat": _C(265, 37, LINK, (1, 3), True, flags=4),
    "getdents64": _C(217, 61, LIST),
    "getcwd": _C(79, 17, WHERE),
    "connect": _C(42, 203, CONNECT),
    "sendto": _C(44, 206, CONNECT, only_if=(4, 0xFFFFFFFF, True)),
    "sendmsg": _C(46, 211, CONNECT),
    "sendmmsg": _C(307, 269, CONNECT),
    "bind": _C(49, 200, BIND),
    "io_uring_setup": _C(425, 425, UNAVAILABLE),
    "openat2": _C(437, 437, UNAVAILABLE),
    "setxattrat": _C(463, 463, UNAVAILABLE),
    "removexattrat": _C(466, 466, UNAVAILABLE),
    "file_setattr": _C(469, 469, UNAVAILABLE),
}
