"""Chooses the Python interpreter for a project, and says which wheels and markers fit it."""

import contextlib
import functools
import json
import platform
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging import markers, tags
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.version import Version

from replicheck.catalog.catalog import Catalog
from replicheck.model.lock import CondaFile
from replicheck.model.stack import host_platform, python_version
from replicheck.provision import installers, locking, prefix
from replicheck.provision.projects.pyproject import read_text
from replicheck.support import digests
from replicheck.support.cancellation import file_lock
from replicheck.support.errors import BadInput
from replicheck.support.paths import write_atomically

_OLDEST_MINOR, _NEWER_MINORS = 6, 3
_PORTABLE_GLIBC = 28  # as in the built-in locks, and the containers' base


@dataclass(frozen=True)
class Target:
    """A CPython on this machine, as markers and the names of wheels see it."""

    version: str

    @property
    def minor(self) -> str:
        return ".".join(self.version.split(".")[:2])

    @property
    def markers(self) -> markers.Environment:
        environment = markers.default_environment()
        environment["python_version"] = self.minor
        environment["python_full_version"] = environment["implementation_version"] = self.version
        environment["implementation_name"] = "cpython"
        environment["platform_python_implementation"] = "CPython"
        return environment

    @functools.cached_property
    def tags(self) -> list[Tag]:
        """The tags of the wheels that it can install, the best first."""
        version = Version(self.version).release[:2]
        name = f"cp{version[0]}{version[1]}"
        abi = name + ("m" if version < (3, 8) else "")
        platforms = list(tags.platform_tags())
        return [
            *tags.cpython_tags(version, [abi], platforms),
            *tags.compatible_tags(version, name, platforms),
        ]

    @functools.cached_property
    def portable_tags(self) -> list[Tag]:
        """The tags that need no newer glibc than a built-in stack does, the best first."""

        def is_portable(tag: Tag) -> bool:
            glibc = re.fullmatch(rf"manylinux_2_(\d+)_{platform.machine()}", tag.platform)
            return not glibc or int(glibc[1]) <= _PORTABLE_GLIBC

        return list(filter(is_portable, self.tags))


def target_of(conda: tuple[CondaFile, ...]) -> Target:
    return Target(next(file.version for file in conda if file.name == "python"))


def pinned(file: Path) -> str | None:
    """Returns the version in a `.python-version`, or None if it names a pyenv environment."""
    lines = [line.strip() for line in read_text(file).splitlines()]
    first = next((line for line in lines if line and not line.startswith("#")), "")
    match = re.fullmatch(r"(?:c?python[-@]?)?(\d+\.\d+(?:\.\d+)?)([-/].*)?", first)
    try:
        return python_version(match[1]) if match else None
    except ValueError as error:
        raise BadInput(f"{file}: {error}; choose one with --python") from None


class Pythons:
    """Solves each Python version once, so that all its stacks have the same interpreter files."""

    def __init__(self, catalog: Catalog, stop: threading.Event) -> None:
        self._newest = catalog.stack_folder("jax", "--python")
        self._stop = stop
        self.default = self._newest.spec.python

    def allowed(self, requires: SpecifierSet) -> Iterator[str]:
        """Yields the minor versions in a range: the default, the older ones, then the newer."""
        default = Version(self.default).minor
        older = range(default, _OLDEST_MINOR - 1, -1)
        for minor in (*older, *range(default + 1, default + 1 + _NEWER_MINORS)):
            if any(f"3.{minor}.{patch}" in requires for patch in range(40)):
                yield f"3.{minor}"

    def solve(self, version: str, requires: SpecifierSet) -> tuple[CondaFile, ...]:
        """Returns the files of that Python. Its patch release is one that `requires` allows."""
        locked = self._newest.resolve(host_platform(), "cpu").lock
        if locked and version in (self.default, locked.packages["python"]):
            files = locked.conda
        else:
            files = self._cached(f"python={version}")
        if target_of(files).version in requires:
            return files
        patches = [f"{version}.{patch}" for patch in range(40)] if version.count(".") == 1 else []
        if fitting := list(requires.filter(patches)):
            return self._cached("python " + "|".join(f"=={patch}" for patch in fitting))
        raise BadInput(f"it needs Python {requires}, not {version}; choose one with --python")

    def _cached(self, spec: str) -> tuple[CondaFile, ...]:
        key = digests.of_data([spec, host_platform()])[:24]
        path = installers.downloads() / "solved" / f"{key}.python.json"
        with (
            prefix.in_use(installers.downloads()),
            file_lock(prefix.lock_file(f"{key}.solve"), self._stop),
        ):
            with contextlib.suppress(FileNotFoundError, ValueError):  # not solved yet, or damaged
                return tuple(CondaFile(**file) for file in json.loads(path.read_bytes()))
            with locking.solver_errors():
                files = locking.solve_conda([spec], host_platform(), self._stop)
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, json.dumps([file.model_dump() for file in files]))
            return files
