"""Chooses the files of a workload that its container can see."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

import psutil
from docker.types import Mount

from replicheck.execute.environment import kernel_cache
from replicheck.execute.sandbox.session import canary_folder
from replicheck.model.workload import Workload

_NCCL_FILES = ("NCCL_CONF_FILE", "NCCL_TOPO_FILE", "NCCL_GRAPH_FILE")


def workload_mounts(workload: Workload, own_folder: PurePosixPath, scratch: Path) -> list[Mount]:
    """Mounts a case's folder, or what a script may see, under the host's paths."""
    if workload.read_only_folder:
        return _read_only_mounts(workload.read_only_folder, own_folder)
    canary, shared = canary_folder(scratch), workload.shared_folder
    paths = [*_paths_of(workload), *filter(None, [canary])]
    # The engine leaves a mount below a read-only one writable.
    below = (Path(disk.mountpoint) for disk in psutil.disk_partitions(all=True))
    paths += [
        place
        for place in below
        if any(parent in paths for parent in place.parents) and os.path.exists(place)
    ]
    mounts = [
        Mount(str(path), str(path), "bind", read_only=bool(canary)) for path in sorted(set(paths))
    ]
    return [*mounts, Mount(str(shared), str(shared), "bind")] if shared else mounts


def _paths_of(workload: Workload) -> list[Path]:
    access = workload.access
    return [*access.paths, *filter(Path.is_dir, access.dataset_caches)] if access else []


def own_package_mounts(folders: Sequence[Path], workload: Workload) -> list[Mount]:
    """Mounts a project's own packages at their host paths, unless a script's mounts cover them."""
    return [
        Mount(str(folder), str(folder), "bind", read_only=True)
        for folder in folders
        if not any(folder.is_relative_to(path) for path in _paths_of(workload))
    ]


def gpu_library_mounts(variables: Mapping[str, str]) -> list[Mount]:
    """Mounts the cache of compiled kernels, and the files that configure NCCL, as on the host."""
    files = {variables.get(name, "") for name in _NCCL_FILES}
    mounts = [
        Mount(file, file, "bind", read_only=True)
        for file in sorted(files)
        if os.path.isabs(file) and os.path.isfile(file)
    ]
    kernels = str(kernel_cache())
    return [*mounts, Mount(kernels, kernels, "bind")] if os.path.isdir(kernels) else mounts


def _read_only_mounts(path: Path, inside: PurePosixPath, above: Sequence[Path] = ()) -> list[Mount]:
    """Mounts a folder. A link would point nowhere there, so its target is mounted in its place."""
    real = Path(os.path.realpath(path))
    if not real.exists():
        return []
    if real in above or not any(entry.is_symlink() for entry in real.rglob("*")):
        return [Mount(str(inside), str(real), "bind", read_only=True)]
    return [
        mount
        for entry in sorted(real.iterdir())
        for mount in _read_only_mounts(entry, inside / entry.name, [*above, real])
    ]
