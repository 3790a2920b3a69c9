"""Lists the files that a cell read, as the kernel reported them to the probe."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from replicheck.support import digests

READS_LIST = "reads.list"  # in the cell's scratch folder

_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_SHARED_MEMORY = "/dev/shm/"

# For each path, after `r` if it was opened and `s` if it was only looked up: what was there.
Inputs = Mapping[str, str]


def ask_for(listing: Path, device_kind: str) -> None:
    """Asks the probe to list the files that the cell reads.

    It does not ask if CUDA still has to make its device files: that takes a setuid program, which a
    traced process cannot run.
    """
    if device_kind != "gpu" or os.path.exists("/dev/nvidia-uvm"):
        listing.touch()


def entries(listing: Path) -> list[str] | None:
    """Reads a list that the probe wrote. Returns None if it is missing or incomplete."""
    if not listing.exists():
        return None
    found = os.fsdecode(listing.read_bytes()).split("\0")[:-1]
    if not found or "?" in found:
        return None
    return found


def outside_inputs(used: Sequence[str], own: Sequence[Path], began_ns: int) -> Inputs | None:
    """Fingerprints what the cell used outside the `own` folders.

    Returns None if something there changed while the cell ran, or if it read a special file.
    """
    inside = tuple(os.path.join(os.path.realpath(folder), "") for folder in own)
    inputs = {}
    for entry in used:
        use, path = entry[0], entry[1:]
        if path.startswith(_NOT_FILES) and not path.startswith(_SHARED_MEMORY):
            continue
        if os.path.join(os.path.realpath(path), "").startswith(inside):
            continue
        inputs[entry] = found = _fingerprint(entry)
        if found == "special" and use == "r":
            return None
        if found != "folder" and os.path.exists(path) and os.stat(path).st_ctime_ns >= began_ns:
            return None
    return inputs


def are_unchanged(inputs: Inputs) -> bool:
    return all(_fingerprint(entry) == found for entry, found in inputs.items())


def _fingerprint(entry: str) -> str:
    use, path = entry[0], entry[1:]
    if use == "r" and os.path.isdir(path) and os.access(path, os.R_OK):
        return digests.of_data(sorted(set(os.listdir(path)) - {"__pycache__"}))
    return digests.of_file(path)
