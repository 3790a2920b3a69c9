"""Chooses the files of a workload that its container can see."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from docker.types import Mount

from replicheck.execute import undo_journals
from replicheck.execute.environment import kernel_cache
from replicheck.model.workload import Workload

_DATASET_CACHES = (".keras", "tensorflow_datasets", ".cache/huggingface", ".cache/kagglehub")
_NCCL_FILES = ("NCCL_CONF_FILE", "NCCL_TOPO_FILE", "NCCL_GRAPH_FILE")


def workload_mounts(
    workload: Workload, own_folder: PurePosixPath, scratch: Path, home: PurePosixPath
) -> list[Mount]:
    """Mounts its code and the dataset caches, and its writable paths and journal as on the host."""
    mounts = [Mount(str(path), str(path), "bind") for path in workload.writable_paths]
    if journal := undo_journals.limit_to_mounts(scratch, workload.writable_paths):
        mounts.append(Mount(str(journal), str(journal), "bind"))
    if workload.read_only_folder:
        mounts += _read_only_mounts(workload.read_only_folder, own_folder)
    for cache in _DATASET_CACHES:
        if workload.uses_home and (Path.home() / cache).is_dir():
            (scratch / "home" / cache).mkdir(parents=True)  # or the engine would, as root
            mounts.append(Mount(str(home / cache), str(Path.home() / cache), "bind"))
    return mounts


def own_package_mounts(folders: Sequence[Path], workload: Workload) -> list[Mount]:
    """Mounts a project's packages as on the host, unless the workload has them to write to."""
    return [
        Mount(str(folder), str(folder), "bind", read_only=True)
        for folder in folders
        if not any(folder.is_relative_to(path) for path in workload.writable_paths)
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
