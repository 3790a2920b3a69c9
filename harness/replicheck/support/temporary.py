"""Temporary folders that a later command removes if the command that made them was killed."""

import contextlib
import os
import shutil
import socket
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

LIFELINE = "lifeline"  # a named pipe in each, which its command holds open
SHARED_MEMORY = Path("/dev/shm")


@contextlib.contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix=_prefix(), dir=parent)).resolve()
    with contextlib.ExitStack() as held:
        try:
            os.mkfifo(folder / "draft")
            held.enter_context((folder / "draft").open("r+b", buffering=0))
            (folder / "draft").rename(folder / LIFELINE)
            yield folder
        finally:
            _remove(folder)


def remove_abandoned() -> None:
    """Removes this user's folders whose lifeline no process holds any more."""
    for parent in (Path(tempfile.gettempdir()), SHARED_MEMORY):
        for folder in parent.glob(f"{_prefix()}*"):
            with contextlib.suppress(OSError):  # reading raises while the pipe is held
                if folder.lstat().st_uid == os.getuid() and _is_abandoned(folder):
                    _remove(folder)


def _prefix() -> str:
    """Returns this host's prefix for folder names. It cannot test another host's lifelines."""
    return f"replicheck-{zlib.crc32(socket.gethostname().encode()):08x}-"


def _is_abandoned(folder: Path) -> bool:
    if folder.is_symlink() or not (folder / LIFELINE).is_fifo():
        return False
    pipe = os.open(folder / LIFELINE, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return not os.read(pipe, 1)
    finally:
        os.close(pipe)


def _remove(folder: Path) -> None:
    """Removes a folder without following links: those of a sandbox lead to the user's files.

    In some releases of Python, `TemporaryDirectory` follows them, and changes the mode of the
    target.
    """
    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
