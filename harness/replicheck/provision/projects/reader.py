"""What the readers of all formats have in common."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from replicheck.model.expectation import DeviceKind
from replicheck.model.lock import CondaFile, Project, Source
from replicheck.provision.locking import Unsolvable
from replicheck.provision.projects import contents, pythons, solving
from replicheck.provision.projects.contents import LockBuilder, PylockEntry, local_path, source_of
from replicheck.provision.projects.pyproject import NAME, Pyproject, is_local
from replicheck.provision.projects.pythons import Pythons, Target
from replicheck.provision.projects.reference import ExtrasAndGroups
from replicheck.provision.projects.snapshot import Snapshot
from replicheck.support.errors import BadInput


@dataclass(frozen=True)
class ReaderContext:
    """The files, the interpreters and the flags that every reader needs."""

    files: Snapshot
    pythons: Pythons
    python: str | None  # from `--python`
    device_kind: DeviceKind
    stop: threading.Event


class EnvironmentReader(ABC):
    """Reads one environment file. `__init__` finds its extras and groups, `read` its packages."""

    kind: ClassVar[str]  # the start of its stacks' names

    def __init__(self, path: Path, context: ReaderContext) -> None:
        """`path` is the file's place in the working tree."""
        self.path = path
        self.context = context
        self.files = context.files
        self.copy = self.files.add_file(path) or self.files.copy_of(path)
        self.offered = ExtrasAndGroups()
        self.requires_python = SpecifierSet()
        self.sources: list[Source] = []  # all that the project names
        self.settings = Project()
        self.notes: list[str] = []

    @abstractmethod
    def read(self, choice: ExtrasAndGroups) -> LockBuilder:
        """Returns the packages for this machine, or raises BadInput or Unsolvable."""

    def require_python(self, text: object) -> None:
        try:
            self.requires_python &= SpecifierSet(str(text or ""))
        except InvalidSpecifier:
            raise BadInput(f'requires-python: "{text}" is not a range of versions') from None

    def python_versions(self) -> list[str]:
        """Returns the version that the user or the project names, or else all that it allows."""
        if self.context.python:
            return [self.context.python]
        for folder in folders_upwards(self.path.parent):
            if file := self.files.add_file(
                folder / ".python-version", or_working_tree=self._is_ignored(folder)
            ):
                if version := pythons.pinned(file):
                    return [version]
                self.notes.append(
                    "its .python-version names no version of CPython, and is not used"
                )
                break
        allowed = list(self.context.pythons.allowed(self.requires_python))
        if not allowed:
            raise BadInput(f"it needs Python {self.requires_python}; choose one with --python")
        return allowed

    def _is_ignored(self, folder: Path) -> bool:
        """Whether `.python-version` is untracked, and so applies to every revision."""
        return bool(
            self.files.revision and self.files.revision.is_untracked(folder / ".python-version")
        )

    def interpreter(self, version: str) -> tuple[CondaFile, ...]:
        try:
            return self.context.pythons.solve(version, self.python_range(version))
        except Unsolvable:
            minor = Target(version).minor
            if self.context.python or minor == version:
                raise
        self.notes.append(f"conda-forge has no Python {version}, so another {minor} is used")
        return self.interpreter(minor)

    def python_range(self, version: str) -> SpecifierSet:
        """Returns a range that holds the patch releases of that Python which the file allows."""
        return self.requires_python

    def stale(self, problem: str, command: str) -> None:
        """Refuses a lock that is older than its pyproject.toml. At a git revision it only warns."""
        if not self.files.revision:
            raise BadInput(f"it is older than {NAME}: {problem}; run `{command}`")
        self.notes.append(f"it was older than its {NAME} ({problem}), and is used as it is")

    def read_uv_settings(self, project: Pyproject) -> None:
        """Takes the indexes and the overrides of a project that uv reads."""
        uv = project.uv
        declared: list[dict[str, Any]] = [
            *uv.get("index", ()),
            *({"url": url} for url in uv.get("extra-index-url", ())),
            *({"url": url, "format": "flat"} for url in uv.get("find-links", ())),
            *([{"url": uv["index-url"], "default": True}] if "index-url" in uv else ()),
        ]
        searched = []
        for index in declared:
            url, is_flat = index["url"], index.get("format") == "flat"
            if is_local(url):
                place = self.files.original(local_path(url, project.folder))
                self.files.add_folder(place)
                url = place.as_uri()
            kind, is_default = "links" if is_flat else "index", index.get("default")
            if source := source_of(url, index.get("name"), kind=kind, is_default=is_default):
                self.sources.append(source)
                if not index.get("explicit"):
                    searched.append(source)
        overrides = tuple(filter(_has_no_url, uv.get("override-dependencies", ())))
        self.settings = Project(indexes=tuple(searched), overrides=overrides)


class LockReader(EnvironmentReader):
    """Reads a file that pins every package, so that nothing is solved."""

    @abstractmethod
    def select(self, choice: ExtrasAndGroups, target: Target) -> list[PylockEntry]:
        """Returns the packages that the format's tool would install for that Python."""

    def read(self, choice: ExtrasAndGroups) -> LockBuilder:
        conda, entries = self._first_that_fits(choice)
        found = LockBuilder(conda, self.files, self.sources)
        incomplete = found.add(entries, self.copy.parent)
        solving.complete(found, incomplete, self.copy.parent, self.context.stop)
        return found

    def _first_that_fits(
        self, choice: ExtrasAndGroups
    ) -> tuple[tuple[CondaFile, ...], list[PylockEntry]]:
        """Returns the first allowed Python that has the locked wheels, and the packages for it.

        If none has them all, it returns the first allowed Python.
        """
        first, *others = self.python_versions()
        conda = self.interpreter(first)
        target = pythons.target_of(conda)
        entries = self.select(choice, target)
        lacking = contents.wheels_for_other_pythons(entries, target)
        for version in others if lacking else ():
            if not contents.wheels_for_other_pythons(entries, Target(f"{version}.0")):
                self.notes.append(f"uses Python {version}: {lacking[0]} has no wheel for {first}")
                conda = self.interpreter(version)
                return conda, self.select(choice, pythons.target_of(conda))
        return conda, entries


def folders_upwards(folder: Path) -> Iterator[Path]:
    """Yields a folder and those above it, up to the top of its repository if it is in one."""
    chain = [folder, *folder.parents]
    top = next((i for i, place in enumerate(chain) if os.path.lexists(place / ".git")), 0)
    yield from chain[: top + 1]


def _has_no_url(text: object) -> bool:
    try:
        return isinstance(text, str) and not Requirement(text).url
    except InvalidRequirement:
        return False
