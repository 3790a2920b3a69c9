"""A prefix's manifest: the size of each of its files, taken when the prefix was built."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from replicheck.provision.package_files import difference

MANIFEST = "replicheck-files.json"
LOCK = "replicheck.lock.json"  # what the prefix was built from, for a repair

# Each folder, relative to the prefix, with its files and their sizes. A symbolic link has none.
Manifest = dict[str, dict[str, int | None]]


def write(prefix: Path) -> None:
    """Writes the manifest of a prefix that has just been built."""
    found: Manifest = {}
    to_visit = ["."]
    while to_visit:
        folder = to_visit.pop()
        sizes = found[folder] = {}
        for entry in os.scandir(f"{prefix}/{folder}"):
            if entry.is_dir(follow_symlinks=False):
                to_visit.append(f"{folder}/{entry.name}".removeprefix("./"))
            else:
                sizes[entry.name] = None if entry.is_symlink() else entry.stat().st_size
    (prefix / MANIFEST).write_text(json.dumps(found, separators=(",", ":")))


def read(prefix: Path) -> Manifest | None:
    """Returns the prefix's manifest, or None if it is missing or truncated."""
    try:
        manifest = json.loads((prefix / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None
    return manifest if isinstance(manifest, dict) and "bin" in manifest else None


def differences(prefix: Path, manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Yields each file that is missing or has another size, and what is wrong with it."""
    for folder, sizes in manifest.items():
        if not _matches(f"{prefix}/{folder}", sizes):
            for name, size in sizes.items():
                path = f"{folder}/{name}".removeprefix("./")
                if problem := difference(f"{prefix}/{path}", size):
                    yield path, problem


def _matches(folder: str, sizes: dict[str, int | None]) -> bool:
    """Whether all these files of one folder exist and have these sizes.

    Every run checks tens of thousands of files, so the folder is looked up only once.
    """
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name, size in sizes.items():
                if os.lstat(name, dir_fd=descriptor).st_size != size and size is not None:
                    return False
        finally:
            os.close(descriptor)
    except OSError:
        return False
    return True
