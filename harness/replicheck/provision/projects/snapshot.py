"""A temporary copy of a project's files, so that no tool ever runs in the working tree."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from replicheck.provision.projects import git
from replicheck.provision.projects.git import Revision
from replicheck.support import digests

_LARGE_BYTES = 20 * 10**6  # such a file is data: it is linked to, and never read
_CACHES = ("__pycache__", "node_modules")
# What marks a folder as an environment, a cache or one of replicheck's records.
_NOT_SOURCE = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "cells/.owner")


class Snapshot:
    """Files as a revision or the working tree has them, copied as they are asked for.

    Each is at its whole path below one folder, so relative paths between them still hold.
    """

    def __init__(self, folder: Path, revision: Revision | None) -> None:
        self.folder = folder
        self.revision = revision
        self._whole: set[Path] = set()

    def copy_of(self, original: Path) -> Path:
        return self.folder / os.path.normpath(original).lstrip("/")

    def original(self, path: Path) -> Path:
        """Returns the user's path for a path in the copy. Any other path is returned unchanged."""
        path = Path(os.path.normpath(path))
        return "/" / path.relative_to(self.folder) if path.is_relative_to(self.folder) else path

    def without_folder(self, text: str) -> str:
        """Returns a tool's message with the user's paths in place of the copy's."""
        return text.replace(str(self.folder), "")

    def _revision_of(self, original: Path) -> Revision | None:
        is_inside = self.revision and original.is_relative_to(self.revision.root)
        return self.revision if is_inside else None

    def add_file(self, original: Path, *, or_working_tree: bool = False) -> Path | None:
        """Copies one file, and returns the copy, or None if there is no such file.

        With `or_working_tree`, one that the revision lacks is taken from the working tree.
        """
        original = Path(os.path.normpath(original))
        copy = self.copy_of(original)
        if copy.is_file() and not copy.is_symlink():
            return copy
        revision = self._revision_of(original)
        content = revision.read(original) if revision else None
        if content is None and (or_working_tree or not revision) and original.is_file():
            content = original.read_bytes()
        if content is None:
            return None
        write(copy, content)
        return copy

    def add_folder(self, original: Path, names: Collection[str] | None = None) -> None:
        """Copies a folder, or of all its files those with these names.

        One that the revision lacks, or has as a submodule, is taken from the working tree.
        """
        original = Path(os.path.normpath(original))
        from_disk = [original]
        if revision := self._revision_of(original):
            files, submodules = revision.files(original)
            if files:
                from_disk = [revision.root / path for path in submodules]
                into = self.copy_of(revision.root)
                wanted = (f for f in files if names is None or os.path.basename(f) in names)
                revision.check_out((f for f in wanted if not os.path.lexists(into / f)), into)
        for folder in from_disk:
            for path in source_files(folder):
                if names is None or path.name in names:
                    self._copy(path, folder)

    def add_package(self, original: Path) -> None:
        """Copies what the build of a folder may read: its whole repository, with the history."""
        revision = self._revision_of(original)
        if not (revision and revision.files(original)[0]):
            root = git.root_of(original)
            revision = Revision.head(root) if root else None
        root = revision.root if revision else original
        if root not in self._whole:
            self._whole.add(root)
            self.add_folder(root)
            if revision and self.copy_of(root).is_dir():
                revision.lend_history(self.copy_of(root))

    def _copy(self, path: Path, top: Path) -> None:
        copy = self.copy_of(path)
        if os.path.lexists(copy):
            return
        copy.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError, PermissionError):  # a build would say so
            if path.is_symlink():
                target = Path(os.path.realpath(path))
                copy.symlink_to(self.copy_of(target) if target.is_relative_to(top) else target)
            elif path.stat().st_size > _LARGE_BYTES:
                copy.symlink_to(path)
            else:
                shutil.copy(path, copy)


def write(copy: Path, content: bytes) -> None:
    """Replaces a file of a snapshot. If that is a link, what it points to stays as it is."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.unlink(missing_ok=True)
    copy.write_bytes(content)


@contextlib.contextmanager
def snapshot(revision: Revision | None) -> Iterator[Snapshot]:
    with tempfile.TemporaryDirectory(prefix="replicheck-project-") as folder:
        yield Snapshot(Path(folder).resolve(), revision)


def source_files(folder: Path) -> Iterator[Path]:
    """Yields a folder's files and links, but not what git ignores, environments or records."""
    if git.root_of(folder) is None:
        yield from _walk(folder)
        return
    is_source = {folder: True}

    def counts(parent: Path) -> bool:
        if parent not in is_source:
            is_source[parent] = counts(parent.parent) and _is_source(parent)
        return is_source[parent]

    for name in sorted(set(git.working_files(folder))):
        path = folder / name
        if not counts(path.parent):
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and counts(path):  # a repository inside this one
            yield from source_files(path) if (path / ".git").exists() else _walk(path)


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()) if os.access(folder, os.R_OK | os.X_OK) else ():
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and not path.name.startswith(".") and _is_source(path):
            yield from _walk(path)


def _is_source(folder: Path) -> bool:
    return folder.name not in _CACHES and not any(os.path.exists(folder / m) for m in _NOT_SOURCE)


def fingerprint(package: Path) -> str:
    """Returns a digest of all that `add_package` would copy from the working tree."""
    root = git.root_of(package)
    head = Revision.head(root) if root else None
    files: dict[str, object] = {}
    for path in source_files(head.root if head else package):
        with contextlib.suppress(OSError):
            status = path.stat()
            is_large = status.st_size > _LARGE_BYTES
            files[str(path)] = status.st_ctime_ns if is_large else digests.of_file(str(path))
    return digests.of_data([files, head and [head.commit, head.tags()]])
