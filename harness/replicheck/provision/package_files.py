"""Reads the list of files in an unpacked conda package or wheel, and checks the files' sizes."""

import csv
import json
import os
from collections.abc import Mapping
from pathlib import Path

FileSizes = Mapping[str, int | None]  # a path whose size is None only has to exist


def is_intact_conda_package(folder: Path) -> bool:
    """Whether the package has every file that its `info/paths.json` lists."""
    try:
        entries = json.loads((folder / "info/paths.json").read_bytes())["paths"]
        sizes = {
            entry["_path"]: entry.get("size_in_bytes") if entry["path_type"] == "hardlink" else None
            for entry in entries
        }
    except (OSError, ValueError, KeyError):
        return False
    return _has_all(folder, sizes)


def is_intact_wheel(folder: Path) -> bool:
    """Whether the wheel has every file that its `RECORD` lists."""
    sizes: dict[str, int | None] = {}
    try:
        for record in folder.glob("*.dist-info/RECORD"):
            sizes |= {path: int(size) if size else None for path, _, size in read_record(record)}
    except (OSError, ValueError, csv.Error):
        return False
    return bool(sizes) and _has_all(folder, sizes)


def read_record(record: Path) -> list[list[str]]:
    """Returns the path, hash and size of each file of a wheel."""
    return list(filter(None, csv.reader(record.read_text(encoding="utf-8").splitlines())))


def _has_all(folder: Path, sizes: FileSizes) -> bool:
    return not any(difference(f"{folder}/{path}", size) for path, size in sizes.items())


def difference(file: str, expected_size: int | None) -> str | None:
    """Says what is wrong with one file, or returns None if it exists with the expected size."""
    try:
        size = os.lstat(file).st_size
    except (FileNotFoundError, NotADirectoryError):
        return "is missing"
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    if expected_size not in (None, size):
        return f"has {size} bytes instead of {expected_size}"
    return None
