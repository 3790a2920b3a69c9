"""Turns packages, in the form that pylock.toml gives them, into a lock.

Every format's reader arrives at that form, so all of them choose files in the same way.
"""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.tags import Tag, create_compatible_tags_selector
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from replicheck.model.lock import (
    CondaFile,
    GitRelease,
    Lock,
    OwnPackage,
    Project,
    PypiRelease,
    Source,
)
from replicheck.model.versions import package_name
from replicheck.provision import credentials, locking, sources
from replicheck.provision.projects.pyproject import NAME, Pyproject, is_local
from replicheck.provision.projects.pythons import Target, target_of
from replicheck.provision.projects.snapshot import Snapshot
from replicheck.support import digests
from replicheck.support.errors import BadInput
from replicheck.support.paths import display_path

PylockEntry = dict[str, Any]  # one of the `packages` of a pylock.toml

# How the public index lays out its files, as do the mirrors that copy it.
_PUBLIC_FILE = re.compile(r"/packages/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60}/[^/]+$")


def source_of(url: str, name: str | None = None, **fields: Any) -> Source | None:
    """Returns an index as a source, or None for the public one: the user may have a mirror."""
    if urlsplit(url).hostname == urlsplit(PYPI_SIMPLE_ENDPOINT).hostname:
        return None
    return Source(**{"kind": "index", **fields}, url=credentials.public(url), name=name)


def local_path(url: str, folder: Path) -> Path:
    """Returns the path that a `file:` URL, or a path from that folder, stands for."""
    return folder / (unquote(urlsplit(url).path) if url.startswith("file:") else url)


def fitting_files(entry: PylockEntry, target: Target) -> list[PylockEntry]:
    """Returns a package's wheels for the target, the best first, or else its source release."""
    if "archive" in entry:
        return [entry["archive"]]
    wheels = [(wheel, _tags(wheel)) for wheel in entry.get("wheels", ())]
    for tags in (target.portable_tags, target.tags):
        if fitting := list(create_compatible_tags_selector(tags)(wheels)):
            return fitting
    return [entry["sdist"]] if "sdist" in entry else []


def wheels_for_other_pythons(entries: Iterable[PylockEntry], target: Target) -> list[str]:
    """Returns the packages that have wheels for this machine, but none for this Python."""
    platforms, own = {tag.platform for tag in target.tags} - {"any"}, set(target.tags)
    names = []
    for entry in entries:
        tags = {tag for wheel in entry.get("wheels", ()) for tag in _tags(wheel)}
        if own.isdisjoint(tags) and any(tag.platform in platforms for tag in tags):
            names.append(f"{entry['name']} {entry.get('version', '')}".strip())
    return names


def _tags(wheel: PylockEntry) -> frozenset[Tag]:
    with contextlib.suppress(InvalidWheelFilename):
        return parse_wheel_filename(_file_name(wheel))[3]
    return frozenset()


def _file_name(file: PylockEntry) -> str:
    name = file.get("name") or locking.file_name(file.get("url") or file["path"])
    return re.sub(r"[^A-Za-z0-9_.+!-]|^[.+!-]|^$", "_", name)


class LockBuilder:
    """Collects the packages of one environment, and makes a lock of them."""

    def __init__(
        self, conda: tuple[CondaFile, ...], files: Snapshot, known: Collection[Source] = ()
    ) -> None:
        """`known` are the sources that the project declares; a package names one by its URL."""
        self.conda = conda
        self.target = target_of(conda)
        self.from_conda: Mapping[str, str] = {}
        self.pypi: dict[str, PypiRelease] = {}
        self.git: dict[str, GitRelease] = {}
        self.own: dict[str, OwnPackage] = {}
        self.notes: list[str] = []
        self._files = files
        self._known = {source.url.rstrip("/"): source for source in known}

    def add(self, entries: Iterable[PylockEntry], folder: Path) -> list[PylockEntry]:
        """Adds packages whose paths start at `folder`. Returns those without version or SHA-256."""
        incomplete = []
        for entry in entries:
            if place := entry.get("directory"):
                path = folder / place["path"] / place.get("subdirectory", "")
                self.add_own(
                    entry["name"], self._files.original(path), place.get("editable", False)
                )
            elif not (self._add_git if "vcs" in entry else self._add_release)(entry, folder):
                incomplete.append(entry)
        return incomplete

    def add_own(self, name: str, folder: Path, editable: bool) -> None:
        """Adds the package in a folder of the working tree, under the name that it has now."""
        if not ((folder / NAME).is_file() or (folder / "setup.py").is_file()):
            gone = f"{name} is in {display_path(folder)}, where the working tree has no package"
            if not self._files.revision:
                raise BadInput(gone)
            self.notes.append(f"{gone}; it is left out")
            return
        today = Pyproject.of(folder)
        name = today.name or canonicalize_name(name)
        editable = editable and today.can_be_editable
        self.own[name] = OwnPackage(name=name, folder=str(folder), editable=editable)

    def set_root(self, folder: Path, needs_backend: bool = False) -> None:
        """Adds the project itself or leaves it out, as the working tree's settings say.

        With `needs_backend` a setup.py does not make it a package, as for `uv sync`.
        """
        self.own = {name: own for name, own in self.own.items() if own.folder != str(folder)}
        today = Pyproject.of(folder)
        if today.is_package and (today.names_backend or not needs_backend):
            self.add_own(today.name or "project", folder, editable=True)

    def git_url(self, place: PylockEntry, folder: Path) -> str:
        url = place.get("url") or place["path"]
        if like_scp := re.fullmatch(r"([\w.-]+@[\w.-]+):/?(.*)", url):
            return f"ssh://{like_scp[1]}/{like_scp[2]}"
        if is_local(url):
            return self._files.original(local_path(url, folder)).as_uri()
        return credentials.public(url.removeprefix("git+"))

    def _add_git(self, entry: PylockEntry, folder: Path) -> bool:
        name, place = canonicalize_name(entry["name"]), entry["vcs"]
        if place["type"] != "git":
            raise BadInput(f"{name} comes from {place['type']}, and uv installs only from git")
        if "version" in entry:
            self.git[name] = GitRelease(
                name=name,
                version=entry["version"],
                url=self.git_url(place, folder),
                commit=place["commit-id"],
                subdirectory=place.get("subdirectory"),
            )
        return "version" in entry

    def _add_release(self, entry: PylockEntry, folder: Path) -> bool:
        name, files = canonicalize_name(entry["name"]), fitting_files(entry, self.target)
        if not files:
            if entry.get("wheels"):
                raise BadInput(
                    f"{name} {entry.get('version', '')} has no wheel for Python "
                    f"{self.target.minor} on this machine, and no source release"
                )
            return False
        source = self.source(entry, files[0])
        if source and source.kind in ("file", "kept"):
            files = files[:1]
        if source and source.kind == "kept":
            files = [self.keep(files[0], folder)]
        files = [file for file in files if "sha256" in file.get("hashes", {})]
        if not (files and "version" in entry):
            return False
        hashes = {_file_name(file): file["hashes"]["sha256"].lower() for file in files}
        self.pypi[name] = PypiRelease(
            name=name,
            version=entry["version"],
            size=max(file.get("size", 0) for file in files),
            files=dict(sorted(hashes.items())),
            source=source,
        )
        return True

    def source(self, entry: PylockEntry, file: PylockEntry) -> Source | None:
        """Returns where one of a package's files is to be fetched."""
        url, folder = file.get("url"), file.get("subdirectory")
        if is_local(url) if url else "path" in file:
            return Source(kind="kept", subdirectory=folder)
        if "index" in entry:  # None says that the user's own settings found it
            found = source_of(entry["index"]) if entry["index"] else None
            return found and self._known.get(found.url.rstrip("/"), found)
        if not url or ("archive" not in entry and _PUBLIC_FILE.search(urlsplit(url).path)):
            return None
        return Source(
            kind="file", url=credentials.public(url.partition("#")[0]), subdirectory=folder
        )

    def keep(self, file: PylockEntry, folder: Path) -> PylockEntry:
        """Copies a package file of the project into the cache. Returns its new URL and its hash."""
        original = self._files.original(local_path(file.get("url") or file["path"], folder))
        copy = self._files.add_file(original, or_working_tree=True)
        if not copy:
            raise BadInput(f"{display_path(original)}: no such file")
        found = digests.of_file(str(copy))
        if (locked := file.get("hashes", {}).get("sha256", found)) != found:
            raise BadInput(f"{display_path(original)}: its SHA-256 is {found}, not {locked}")
        kept = sources.kept_file(_file_name(file), found)
        if digests.of_file(str(kept)) != found:
            kept.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=kept.parent, delete=False) as draft:
                shutil.copyfile(copy, draft.name)
            os.replace(draft.name, kept)
        return {**file, "url": kept.as_uri(), "hashes": {"sha256": found}}

    def lock(self, settings: Project) -> Lock:
        """Returns the lock, with the project's settings for a later solve."""
        pypi: Sequence[PypiRelease] = [r for n, r in sorted(self.pypi.items()) if n not in self.own]
        git = tuple(release for name, release in sorted(self.git.items()) if name not in self.own)
        packages = locking.versions(self.conda, self.from_conda, [*pypi, *git])
        for own in self.own.values():
            packages.pop(package_name(own.name), None)
            if version := Pyproject.of(Path(own.folder)).version:
                packages[package_name(own.name)] = str(version)
        own_packages = tuple(own for _, own in sorted(self.own.items()))
        return Lock(
            format=1,
            inputs=digests.of_data(settings.model_dump()),
            packages=dict(sorted(packages.items())),
            conda=self.conda,
            pypi=tuple(pypi),
            project=settings.model_copy(update={"git": git, "own": own_packages}),
        )
