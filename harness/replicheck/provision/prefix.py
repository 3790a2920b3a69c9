"""Builds a stack's lock into a prefix: a folder in the cache with Python and the packages.

A prefix is built under a draft name and renamed at the end, so one that exists was complete. It is
checked for damage before each use.
"""

import contextlib
import fcntl
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from replicheck.model.lock import CondaFile, Lock, write_lock
from replicheck.model.stack import Stack
from replicheck.provision import (
    archive,
    bytecode,
    damage,
    downloads,
    installers,
    manifest,
    sources,
)
from replicheck.provision.archive import Archive
from replicheck.support import paths
from replicheck.support.cancellation import Stopped, file_lock
from replicheck.support.errors import MachineError

DRAFT = ".draft-"


def prefixes() -> Path:
    """Returns the folder that holds all prefixes."""
    return paths.cache() / "stacks"


def prefix_of(stack: Stack) -> Path:
    """Returns where the stack is built. Another lock gives another folder."""
    assert stack.lock
    return prefixes() / f"{stack.name}-{stack.lock.digest[:12]}"


def needs_building(stack: Stack) -> bool:
    """Whether the stack has no prefix, or one without a manifest, which cannot be checked."""
    return stack.lock is not None and not (prefix_of(stack) / manifest.MANIFEST).exists()


def damage_of(stack: Stack, stop: threading.Event) -> str | None:
    """Returns the message for a stack that is built and damaged, and otherwise None."""
    if stack.lock is None or needs_building(stack):
        return None
    return damage.describe(stack, prefix_of(stack), stop)


def lock_file(name: str) -> Path:
    """Returns the path for a named file lock. It has nothing to do with a stack's lock."""
    folder = paths.cache() / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / name


@contextlib.contextmanager
def in_use(
    folder: Path, *, alone: bool = False, stop: threading.Event | None = None
) -> Iterator[None]:
    """Marks the folder as in use, so that it is not pruned or repaired until the block ends.

    Many can hold it at once. They wait for one who holds it `alone`, or until `stop`. With `alone`,
    it does not wait, and raises BlockingIOError if anyone holds it.

    filelock's shared lock belongs to a thread; this one is taken by a worker and outlives it.
    """
    mode = fcntl.LOCK_EX if alone else fcntl.LOCK_SH
    # NFS gives a shared lock only on a file open for reading, and an exclusive one for writing.
    with lock_file(f"{folder.name}.use").open("a+") as file:
        while True:
            try:
                fcntl.flock(file, mode | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if alone:
                    raise
                if (stop or threading.Event()).wait(0.05):
                    raise Stopped from None
        yield


@contextlib.contextmanager
def use_prefix(stack: Stack, stop: threading.Event) -> Iterator[Path]:
    """Yields the stack's prefix, and builds it first if it is missing.

    It is safe from pruning and repair until the block ends. Raises MachineError if it is damaged.
    """
    assert stack.lock
    prefix = prefix_of(stack)
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(in_use(prefix, stop=stop))
            if needs_building(stack):
                # One build at a time: two would each unpack and compile what they could share.
                with file_lock(lock_file("build"), stop):
                    if needs_building(stack):
                        _build(stack.lock, prefix, stop)
        except (OSError, MachineError) as error:
            raise MachineError(f"stack {stack.name} could not be built: {error}") from None
        if message := damage.describe(stack, prefix, stop):
            raise MachineError(message)
        yield prefix


def rebuild(stack: Stack, stop: threading.Event) -> None:
    """Replaces the stack's prefix, which the caller holds alone. It stays if the build fails."""
    assert stack.lock
    try:
        with file_lock(lock_file("build"), stop):
            _build(stack.lock, prefix_of(stack), stop)
    except (OSError, MachineError) as error:
        raise MachineError(f"stack {stack.name} could not be repaired: {error}") from None


def install_interpreter(
    files: Sequence[CondaFile],
    into: Path,
    final: Path,
    stop: threading.Event,
    source: Archive | None = None,
) -> None:
    """Installs conda packages, and fetches damaged ones again. `into` will be moved to `final`."""
    # One at a time: a package that another process is unpacking would look damaged.
    with file_lock(lock_file("conda"), stop):
        downloads.remove_damaged_conda_packages(files)
        installers.install_conda(files, into, final, stop, source)


def _build(lock: Lock, prefix: Path, stop: threading.Event) -> None:
    """Builds the prefix from the user's archive if that holds the stack, or else by downloading."""
    source = archive.configured()
    if source and source.holds(lock):
        source.verify(lock, stop)
        _install(lock, prefix, source, stop)
        return
    try:
        _install(lock, prefix, None, stop)
    except installers.CallFailed as error:
        if not source:
            raise
        lacking = next(f for f in archive.locked_files(lock) if not source.path(f).is_file())
        raise MachineError(
            f"it is not in REPLICHECK_ARCHIVE ({source.path(lacking)} is missing), and {error}"
        ) from None


def _point_scripts_at(prefix: Path, draft: Path) -> None:
    """Rewrites the `#!` line of programs such as `tensorboard`, which names the draft's Python."""
    for script in (draft / "bin").iterdir():
        if script.is_file() and not script.is_symlink():
            with script.open("rb") as file:
                text = file.read() if file.read(2) == b"#!" else b""
            if bytes(draft) in text:
                script.write_bytes(b"#!" + text.replace(bytes(draft), bytes(prefix)))


def _install(lock: Lock, prefix: Path, source: Archive | None, stop: threading.Event) -> None:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    for abandoned in prefix.parent.glob(f"{prefix.name}{DRAFT}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    # A fresh name each time: an installer orphaned by a kill may still write to the old one.
    with (
        in_use(installers.downloads()),
        tempfile.TemporaryDirectory(dir=prefix.parent, prefix=prefix.name + DRAFT) as folder,
    ):
        draft = Path(folder) / "prefix"
        python = draft / "bin/python"
        install_interpreter(lock.conda, draft, prefix, stop, source)
        downloads.remove_damaged_wheels(lock.pypi, stop)
        sources.install_lock(lock, python, source, stop)
        _point_scripts_at(prefix, draft)
        donors = [path for path in prefixes().iterdir() if DRAFT not in path.name]
        bytecode.compile_prefix(draft, donors, stop)
        manifest.write(draft)
        write_lock(draft / manifest.LOCK, lock)  # not in the manifest: a run can do without it
        if prefix.exists():
            prefix.rename(Path(folder) / "damaged")
        draft.rename(prefix)
