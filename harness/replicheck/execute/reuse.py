"""Outcomes kept in the cache, each under a digest of everything that could change it."""

import contextlib
import hashlib
import json
import os
import platform
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from replicheck import paths
from replicheck.catalog.script import Script
from replicheck.execute import supervise
from replicheck.execute.environment import inherited
from replicheck.execute.outcome import LOG, VALUES, Outcome, read_evidence
from replicheck.plan import Cell


def kept_outcomes() -> Path:
    return paths.cache() / "outcomes"


def key_of(cell: Cell, surroundings: Mapping[str, object]) -> str | None:
    """None for a cell whose inputs cannot all be known. `surroundings` are the venue's part."""
    if isinstance(cell.case, Script) or cell.stack.interpreter or not cell.stack.lock:
        return None
    try:
        files = _digests(cell.case.folder)
    except OSError:
        return None
    inputs = [cell.id, files, cell.stack.lock.digest, surroundings, inherited(), _this_host()]
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()


def restore(key: str, folder: Path) -> bool:
    """Whether `folder` now holds the kept outcome. One that is damaged is dropped."""
    kept = kept_outcomes() / key
    try:
        outcome = read_evidence(kept).outcome
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        shutil.rmtree(kept, ignore_errors=True)
        return False
    _copy(kept, outcome, folder)
    return True


def keep(key: str, outcome: Outcome, folder: Path) -> None:
    # A cell that hung or crashed has not said what it imported.
    if outcome.kind not in ("returned", "raised") or not outcome.self_contained:
        return
    # Another run may have kept it first, and a cache that is full is no fault of this run's.
    with contextlib.suppress(OSError):
        kept_outcomes().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept_outcomes(), prefix=".draft-") as draft:
            dated = outcome.model_copy(update={"reused": datetime.now(UTC)})
            _copy(folder, dated, Path(draft) / key)
            (Path(draft) / key).rename(kept_outcomes() / key)


def _copy(source: Path, outcome: Outcome, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for name in (LOG, VALUES) if outcome.kind == "returned" else (LOG,):
        shutil.copyfile(source / name, target / name)
    supervise.store(outcome, target)


def _digests(folder: Path) -> dict[str, str]:
    """Of every file, data too, through any link. A loop of links raises OSError."""
    found = {}
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_file():
            with open(entry, "rb") as file:
                found[entry.name] = hashlib.file_digest(file, "sha256").hexdigest()
        elif entry.is_dir() and entry.name != "__pycache__":
            found |= {f"{entry.name}/{name}": d for name, d in _digests(Path(entry)).items()}
    return found


@cache
def _this_host() -> list[object]:
    """The code that runs a cell, and the machine: frameworks pick their kernels by the CPU."""
    described = Path("/proc/cpuinfo")
    lines = described.read_text().splitlines() if described.exists() else []
    cpu = {line for line in lines if line.startswith(("model name", "flags", "Features", "CPU p"))}
    code = [_digests(paths.PROBE), _digests(Path(__file__).parent)]
    return [code, platform.platform(), os.cpu_count(), sorted(cpu)]
