"""Chooses what a local cell gets of the caller's LD_LIBRARY_PATH."""

import os
from pathlib import Path

from replicheck.model.cell import Cell

_DRIVER = "libcuda.so.1"
_DRIVER_FILES = ("libcuda.so*", "libcudadebugger.so*", "libnvidia-*")


def library_path(cell: Cell, scratch: Path) -> str | None:
    """The cell's LD_LIBRARY_PATH. On GKE, Colab and Kaggle, the driver is found only through it.

    A stack that locks its own libraries must not find the host's first, and the driver's folder
    may hold a CUDA or an NCCL too. Such a stack gets links to the driver's files alone.
    """
    of_caller, stack = os.environ.get("LD_LIBRARY_PATH", ""), cell.stack
    brings_cuda = stack.gpu and not stack.gpu.base_image
    if stack.interpreter or (cell.device_kind == "gpu" and not brings_cuda):
        return of_caller or None
    folders = (Path(entry).absolute() for entry in of_caller.split(os.pathsep) if entry)
    found = next((folder for folder in folders if os.path.exists(folder / _DRIVER)), None)
    if found is None:
        return None
    links = scratch / "driver"
    links.mkdir()
    for pattern in _DRIVER_FILES:
        for file in found.glob(pattern):
            (links / file.name).symlink_to(file)
    return str(links)
