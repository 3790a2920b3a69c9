"""An archive: a folder with the locked files of some stacks, which then build without an index.

A file is at SHA256/NAME, so stacks share their common files and two archives can be copied into
one. `locks/` has the lock of each stack that was copied completely.
"""

import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from replicheck.model.lock import CondaFile, Lock, write_lock
from replicheck.support import digests
from replicheck.support.cancellation import Stopped
from replicheck.support.errors import MachineError

_NAMED_FILES = 5


@dataclass(frozen=True)
class LockedFile:
    """One file with a known hash: a conda package, a wheel, a source release or an image."""

    name: str
    sha256: str
    conda_folder: tuple[str, str] | None = None  # the channel and its subdir
    package: str | None = None

    @staticmethod
    def of_conda(file: CondaFile) -> "LockedFile":
        return LockedFile(file.file, file.sha256, conda_folder=(file.channel, file.subdir))


@dataclass(frozen=True)
class Archived:
    """A stack or a base image whose files are all in the archive."""

    name: str
    files: int
    added: int  # the files that were not there already
    size: int


def locked_files(lock: Lock) -> Iterator[LockedFile]:
    """Yields every file of the lock, with all of a release's wheels: hosts may pick differently."""
    yield from map(LockedFile.of_conda, lock.conda)
    for release in lock.pypi:
        for name, sha256 in release.files.items():
            yield LockedFile(name, sha256, package=release.name)


@dataclass(frozen=True)
class Archive:
    folder: Path

    def path(self, file: LockedFile) -> Path:
        return self.folder / file.sha256 / file.name

    def problem(self, file: LockedFile) -> str | None:
        """Says what is wrong with the archive's copy, or returns None if its hash is the lock's."""
        path = self.path(file)
        if not path.is_file():
            return f"{path} is missing"
        digest = digests.of_file(str(path))
        if digest.startswith("error"):
            return f"{path} cannot be read"
        return None if digest == file.sha256 else f"{path} is damaged: its SHA-256 is {digest}"

    def add_lock(self, name: str, lock: Lock) -> None:
        """Notes that all files of this stack are here."""
        (self.folder / "locks").mkdir(exist_ok=True)
        write_lock(self.folder / "locks" / f"{name}-{lock.digest[:12]}.lock.json", lock)

    def holds(self, lock: Lock) -> bool:
        """Whether the archive has this stack's files, added for it or for other stacks."""
        if any(self.folder.glob(f"locks/*-{lock.digest[:12]}.lock.json")):
            return True
        return all(self.path(file).is_file() for file in locked_files(lock))

    def verify(self, lock: Lock, stop: threading.Event) -> None:
        """Raises MachineError if a file of the lock is missing or has another hash."""
        problems = []
        for file in locked_files(lock):
            if stop.is_set():
                raise Stopped
            if problem := self.problem(file):
                problems.append(problem)
        if problems:
            more = len(problems) - _NAMED_FILES
            listed = "; ".join(problems[:_NAMED_FILES]) + (f"; and {more} more" if more > 0 else "")
            raise MachineError(
                f"in REPLICHECK_ARCHIVE, {listed}. Restore the archive from a copy, or archive "
                "this stack again with `replicheck stacks archive`"
            )

    def uv_options(self, lock: Lock) -> list[str | Path]:
        """Returns the options with which uv sees this lock's files, and no others."""
        options: list[str | Path] = ["--offline", "--no-index"]
        for file in locked_files(lock):
            if file.package:
                options += ["--find-links", self.path(file).parent]
        return options


def configured() -> Archive | None:
    """Returns the archive that REPLICHECK_ARCHIVE names, if it is set."""
    name = os.environ.get("REPLICHECK_ARCHIVE")
    if not name:
        return None
    folder = Path(name).expanduser().resolve()
    if not folder.is_dir():
        raise MachineError(
            f"REPLICHECK_ARCHIVE: {name} is not a folder; make it with `replicheck stacks archive`"
        )
    return Archive(folder)
