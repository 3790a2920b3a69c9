"""Arranges the default base's conda packages as the root folder of a Linux system.

The layout is Red Hat's, from which conda-forge takes its glibc: libraries are in /usr/lib64.
NVIDIA's toolkit puts the driver there too, in a container that has no /etc/debian_version.
"""

import os
import threading
from collections.abc import Iterator
from pathlib import Path

from replicheck.provision import installers
from replicheck.provision.containers.layer_tar import Files

CONDA_PREFIX = Path("/usr")

_SYSROOT = "*-conda-linux-gnu/sysroot"
# What is taken from the packages, and the folder that gets it. The rest is for compilers, or is
# manuals and translations.
_TAKEN = {
    "bin/*": "usr/bin",
    "lib/*.so.*": "usr/lib64",
    "lib/gawk": "usr/lib",
    "libexec/*": "usr/libexec",
    "share/awk": "usr/share",
    "share/licenses": "usr/share",
    "share/terminfo": "usr/share",
    "share/zoneinfo": "usr/share",
    f"{_SYSROOT}/lib64/*.so.*": "usr/lib64",
    f"{_SYSROOT}/sbin/ldconfig": "usr/sbin",
    f"{_SYSROOT}/usr/bin/*": "usr/bin",
    f"{_SYSROOT}/usr/lib64/gconv": "usr/lib64",
    f"{_SYSROOT}/usr/lib64/locale/C.utf8": "usr/lib/locale",
}
# /usr/lib is not a link to /usr/lib64: with CDI, a Red Hat host's 32-bit driver is mounted there.
_LINKS = {
    "bin": "usr/bin",
    "lib": "usr/lib",
    "lib64": "usr/lib64",
    "sbin": "usr/sbin",
    "usr/bin/sh": "bash",
    "var/run": "../run",
}
_FOLDERS = ("dev", "home", "opt", "proc", "root", "run", "sys", "usr/local/bin", "usr/local/lib")
_TEMPORARY_FOLDERS = ("tmp", "var/tmp")
_TEXTS = {
    # The toolkit adds a file to ld.so.conf.d, and runs the host's ldconfig. Debian's does not look
    # in /usr/lib64 unless it is told to.
    "etc/ld.so.conf": "include /etc/ld.so.conf.d/*.conf\n",
    "etc/ld.so.conf.d/system.conf": "/usr/local/lib\n/usr/lib64\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "etc/passwd": "root:x:0:0::/root:/bin/bash\nnobody:x:65534:65534::/nonexistent:/bin/false\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "etc/os-release": 'ID=replicheck\nNAME="replicheck base"\nPRETTY_NAME="replicheck base"\n',
}


def arrange(installed: Path, root: Path, stop: threading.Event) -> Files:
    """Moves the packages that are in `installed` into the new folder `root`, and lists it."""
    for pattern, folder in _TAKEN.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for path in list(installed.glob(pattern)):
            path.rename(root / folder / path.name)
    for folder in (*_FOLDERS, *_TEMPORARY_FOLDERS, "etc/ld.so.conf.d"):
        (root / folder).mkdir(parents=True)
    for folder in _TEMPORARY_FOLDERS:
        (root / folder).chmod(0o1777)
    for name, text in _TEXTS.items():
        (root / name).write_text(text, encoding="ascii")
    for name, target in _LINKS.items():
        (root / name).symlink_to(target)
    # Older toolkits refresh the loader's cache only if there is one, and ctypes reads it too.
    # This ldconfig is static, and needs no privileges.
    installers.call(
        "writing the loader's cache",
        [root / "usr/sbin/ldconfig", "-r", root, "-X", "--ignore-aux-cache"],
        stop,
        inherits=False,
    )
    # var/cache is ldconfig's note of this host's inodes.
    listed = {str(path.relative_to(root)): str(path) for path in _paths_in(root)}
    return {name: path for name, path in listed.items() if not name.startswith("var/cache")}


def _paths_in(folder: Path) -> Iterator[Path]:
    for entry in os.scandir(folder):
        yield Path(entry.path)
        if entry.is_dir(follow_symlinks=False):
            yield from _paths_in(Path(entry.path))
