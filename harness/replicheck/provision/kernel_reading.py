"""Reads from a lock's wheels which GPUs their kernels need.

A library holds two sorts of kernels. General ones are compiled for every architecture from the
oldest that it supports, and any GPU may need them. Special ones are for a few architectures, and
the library picks them only there. So the general ones decide where it runs.
"""

import sys
import tempfile
import threading
from collections.abc import Collection
from pathlib import Path

from replicheck.model.kernels import (
    KernelGroup,
    Kernels,
    Ptx,
    compiled_releases,
    parse_architecture,
    pin_of,
    read_kernels,
    write_kernels,
)
from replicheck.model.lock import Lock, PypiRelease
from replicheck.provision import installers, prefix, sources
from replicheck.provision.fat_binaries import fat_binaries, group_of
from replicheck.support import digests, paths
from replicheck.support.cancellation import Stopped, file_lock
from replicheck.support.progress import Progress
from replicheck.support.text import megabytes

# Only a profiler or an experimental option loads these, so they must not rule a GPU out.
_OPTIONAL = ("nvidia-cuda-cupti", "nvidia-nvshmem")


def read_lock_kernels(
    lock: Lock, known: Kernels, stop: threading.Event, progress: Progress | None
) -> Kernels:
    """The kernels of each of the lock's compiled releases. Reads the wheels that are not `known`.

    What was read is kept in the cache, and so is the download, which a build then uses.
    """
    kernels = {}
    for release in compiled_releases(lock):
        pin = pin_of(release)
        kept = paths.cache() / "kernels" / f"{digests.of_data(release.files)[:24]}.json"
        if pin in known:
            kernels[pin] = known[pin]
        elif release.name.startswith(_OPTIONAL):
            kernels[pin] = ()
        elif pin in (earlier := read_kernels(kept)):
            kernels[pin] = earlier[pin]
        else:
            if progress:
                progress.note(f"reading the CUDA kernels of {pin} ({megabytes(release.size)})")
            kernels[pin] = _read_release(release, lock.packages["python"], stop)
            kept.parent.mkdir(exist_ok=True)
            with file_lock(prefix.lock_file("kernels"), stop):
                write_kernels(kept, {pin: kernels[pin]})
    return kernels


def general_kernels(groups: Collection[KernelGroup]) -> set[KernelGroup]:
    """Returns the kernel groups of a library that every GPU needs, and not just one generation."""
    forms: set[str | Ptx] = set()
    for group in groups:
        forms.update(group.machine_code, group.ptx)
    everything = group_of(forms)
    targets = [*everything.machine_code, *(ptx.target for ptx in everything.ptx)]
    if len(_generations(targets)) < 2:
        return set()  # a stub, or a part that is loaded on that generation alone
    generations = _generations(everything.machine_code)
    general = set()
    for group in groups:
        own = _generations(group.machine_code)
        starts_at_the_oldest = group.machine_code[:1] == everything.machine_code[:1]
        if len(own) > 1 and starts_at_the_oldest and own == generations[: len(own)]:
            general.add(group)
    if portable := {group for group in general if group.ptx}:
        return portable
    if general:
        widest = max(len(_generations(group.machine_code)) for group in general)
        return {group for group in general if len(_generations(group.machine_code)) == widest}
    return {everything}  # each architecture has kernels of its own, as in cuFFT


def _generations(architectures: Collection[str]) -> list[int]:
    """Returns the major compute capabilities of these architectures, in order."""
    return sorted({parse_architecture(name)[0][0] for name in architectures})


def _read_release(
    release: PypiRelease, python: str, stop: threading.Event
) -> tuple[KernelGroup, ...]:
    paths.cache().mkdir(parents=True, exist_ok=True)
    # In the cache, so that the files are links to the download and take no more room.
    with (
        prefix.in_use(installers.downloads()),
        tempfile.TemporaryDirectory(dir=paths.cache(), prefix=".kernels-") as name,
    ):
        folder = Path(name)
        arguments: list[str | Path] = [
            *("--target", folder / "files", "--only-binary", ":all:"),
            *("--python", sys.executable, "--python-version", python),
            *("--python-platform", "x86_64-manylinux_2_28"),
        ]
        sources.install(f"downloading {pin_of(release)}", [release], arguments, stop)
        groups: set[KernelGroup] = set()
        for library in (folder / "files").rglob("*.so*"):
            if stop.is_set():
                raise Stopped
            if library.is_file() and library.stat().st_size:
                groups |= general_kernels(fat_binaries(library))
    return tuple(sorted(groups, key=KernelGroup.model_dump_json))
