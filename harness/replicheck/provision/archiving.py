"""Adds the files of a lock to an archive."""

import dataclasses
import json
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from replicheck.model.lock import Lock
from replicheck.provision import installers
from replicheck.provision.archive import Archive, Archived, LockedFile, locked_files
from replicheck.support import paths
from replicheck.support.cancellation import Stopped, file_lock
from replicheck.support.errors import MachineError


def add(
    name: str,
    lock: Lock,
    archive: Archive,
    stop: threading.Event,
    note: Callable[[str], None] = lambda _: None,
) -> Archived:
    """Downloads the files that the archive lacks or has damaged, and tells `note` about them."""
    files, due = list(locked_files(lock)), []
    with file_lock(archive.folder / ".lock", stop):
        for file in files:
            if stop.is_set():
                raise Stopped
            if problem := archive.problem(file):
                due.append(file)
                if archive.path(file).exists():
                    note(problem)
        if due:
            note(f"{name}: downloading {len(due)} of {len(files)} files")
            _fetch(due, archive, stop)
        archive.add_lock(name, lock)
    size = sum(archive.path(file).stat().st_size for file in files)
    return Archived(name, len(files), len(due), size)


def _fetch(files: Sequence[LockedFile], archive: Archive, stop: threading.Event) -> None:
    paths.cache().mkdir(parents=True, exist_ok=True)  # where child processes start
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch) / "failures.json"
        request = {
            "folder": str(archive.folder),
            "files": [dataclasses.asdict(file) for file in files],
            "answer": str(answer),
        }
        installers.module("downloading", "provision.fetching", "fetch", request, stop)
        failures = json.loads(answer.read_bytes())
    if failures:
        raise MachineError("".join(f"\n  {failure}" for failure in failures))
