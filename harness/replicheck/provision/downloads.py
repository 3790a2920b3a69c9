"""Removes packages from the downloads: damaged ones, to be fetched again, and unused ones.

A prefix's files are hard links into the unpacked downloads, so damage to one is damage to both. The
installers check a package's hash when they fetch it, and never again.
"""

import glob
import shutil
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from replicheck.model.lock import CondaFile, PypiRelease
from replicheck.provision import installers, package_files


def remove_damaged_conda_packages(files: Sequence[CondaFile]) -> None:
    for file in files:
        folder = installers.downloads() / "conda" / installers.conda_name(file)
        if folder.exists() and not package_files.is_intact_conda_package(folder):
            shutil.rmtree(folder)


def remove_damaged_wheels(releases: Sequence[PypiRelease], stop: threading.Event) -> None:
    """Removes from uv's cache each package that has a damaged wheel.

    uv removes every version of such a package. Built stacks keep their own links to the files.
    """
    names = []
    for release in releases:
        if not all(map(package_files.is_intact_wheel, _unpacked_wheels(release))):
            names.append(release.name)
    if names:
        installers.uv("removing damaged downloads", ["cache", "clean", *names], stop)


def remove_wheels(releases: Iterable[PypiRelease]) -> None:
    """Removes these releases from uv's cache. uv itself can only remove all of a package's."""
    for release in releases:
        for link in list(_unpacked_wheels(release)):
            unpacked = link.resolve()
            # First uv's notes that it has the wheel, so that a kill leaves none without its files.
            for note in link.parent.glob(f"{glob.escape(link.name)}.*"):
                note.unlink()
            link.unlink()
            if unpacked.is_relative_to(installers.downloads().resolve()):
                shutil.rmtree(unpacked, ignore_errors=True)


def _unpacked_wheels(release: PypiRelease) -> Iterator[Path]:
    """Yields uv's links to a release's unpacked wheels, both downloaded and built."""
    cache, name = installers.downloads() / "uv", canonicalize_name(release.name)
    for index in ("pypi", "index/*"):
        for pattern in (
            f"wheels-v*/{index}/{name}/{release.version}-*",
            f"sdists-v*/{index}/{name}/{release.version}/*/*",
            f"sdists-v*/{index}/{name}/{release.version}/*/[0-9a-f]*/*",  # built with a setting
        ):
            yield from (path for path in cache.glob(pattern) if path.is_symlink())
