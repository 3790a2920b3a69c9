"""Reads a poetry.lock, or a pyproject.toml in Poetry's own form, through Poetry."""

import json
import os
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from replicheck.model.lock import Project
from replicheck.provision import credentials, installers, locking, prefix
from replicheck.provision.projects import pyproject
from replicheck.provision.projects.contents import LockBuilder, PylockEntry, source_of
from replicheck.provision.projects.pyproject import read_toml, table
from replicheck.provision.projects.pythons import Target
from replicheck.provision.projects.reader import LockReader, ReaderContext
from replicheck.provision.projects.reference import ExtrasAndGroups
from replicheck.provision.projects.snapshot import write
from replicheck.support.cancellation import file_lock
from replicheck.support.errors import BadInput

POETRY = "poetry==2.5.3"  # one release, since poetry_program.py uses its inner parts
_PROGRAM = Path(__file__).with_name("poetry_program.py")
_LOCK = "poetry.lock"


class PoetryLock(LockReader):
    kind = "poetry"

    def __init__(self, path: Path, context: ReaderContext) -> None:
        super().__init__(path, context)
        self.files.add_folder(path.parent, pyproject.SETTINGS)
        if not self.files.add_file(path.with_name(pyproject.NAME)):
            raise BadInput(
                f"Poetry reads it only with the {pyproject.NAME} beside it, which is missing"
            )
        self.files.add_file(path.with_name("poetry.toml"), or_working_tree=True)
        pyproject.make_readable(self.copy.parent, self.files)
        was_rewritten = self._renew_sources()
        has_lock = path.name != pyproject.NAME
        if has_lock and not table(read_toml(self.copy), "metadata"):
            raise BadInput("it has no [metadata], so Poetry did not write it; run `poetry lock`")
        if has_lock:
            write(self.copy.with_name(_LOCK), pyproject.read_text(self.copy).encode())
        for folder in pyproject.path_dependencies(self.copy.parent, self.files):
            if has_lock:
                self.files.add_folder(folder, pyproject.SETTINGS)
            else:
                self.files.add_package(folder)
        described = self._ask("describe" if has_lock else "lock")
        self.offered = ExtrasAndGroups.of(described["extras"], described["groups"])
        self._pythons: list[str] = described["pythons"]
        self._python_range: str = described["python_range"]
        self._read_sources(described["sources"])
        if not (described["is_fresh"] or was_rewritten):
            self.stale("Poetry says that its dependencies have changed", "poetry lock")

    def _renew_sources(self) -> bool:
        """Rewrites the priorities that only Poetry 1 knows. Returns whether there were any."""
        file = self.copy.with_name(pyproject.NAME)
        document = pyproject.Pyproject.of(file.parent).document
        before = json.dumps(document, default=str)
        for source in table(document, "tool", "poetry").get("source", ()):
            if source.pop("default", False) or source.get("priority") == "default":
                source["priority"] = "primary"
            if source.pop("secondary", False) or source.get("priority") == "secondary":
                source["priority"] = "supplemental"
        pyproject.write_toml(file, document)
        return json.dumps(document, default=str) != before

    def _read_sources(self, declared: list[dict[str, Any]]) -> None:
        searched = []
        for entry in declared:
            url = entry["url"]
            if entry["login"]:
                url = credentials.with_login(url, *entry["login"])
            kind = "links" if url.endswith(".html") else "index"
            if source := source_of(url, entry["name"], kind=kind):
                self.sources.append(source)
                if entry["is_primary"]:
                    searched.append(source)
        self.settings = Project(indexes=tuple(searched))

    def python_versions(self) -> list[str]:
        # Poetry's ranges may be unions, which the standard's cannot write.
        minors = {version.rpartition(".")[0] for version in self._pythons}
        versions = super().python_versions()
        fitting = [v for v in versions if v in minors or v in self._pythons]
        if not fitting:
            raise BadInput(
                f"it needs Python {self._python_range}, not {versions[0]}; choose one with --python"
            )
        return fitting

    def python_range(self, version: str) -> SpecifierSet:
        patches = [v for v in self._pythons if v.startswith(f"{version}.")] or [version]
        return SpecifierSet(f">={patches[0]},<={patches[-1]}")

    def select(self, choice: ExtrasAndGroups, target: Target) -> list[PylockEntry]:
        chosen = {"extras": sorted(choice.extras), "groups": sorted(choice.groups)}
        return list(self._ask("select", markers=target.markers, **chosen))

    def read(self, choice: ExtrasAndGroups) -> LockBuilder:
        found = super().read(choice)
        found.set_root(self.path.parent)
        return found

    def _ask(self, action: str, **request: object) -> Any:
        stop = self.context.stop
        variables = {"POETRY_CACHE_DIR": str(installers.downloads() / "poetry")}
        with prefix.in_use(installers.downloads()), tempfile.NamedTemporaryFile() as answer:
            request |= {"folder": str(self.copy.parent), "answer": answer.name}
            python = installed_poetry(stop)
            with locking.solver_errors():
                command: list[str | Path] = [python, "-I", _PROGRAM, action, json.dumps(request)]
                installers.call("running Poetry", command, stop, variables=variables)
            return json.loads(answer.read())


def installed_poetry(stop: threading.Event) -> Path:
    """Returns the Python of an environment in the cache that has Poetry, and makes it once."""
    name = f"{POETRY.replace('==', '-')}-{sys.implementation.cache_tag}"
    folder = installers.downloads() / "tools" / name
    python, done = folder / "bin/python", folder / "complete"
    with file_lock(prefix.lock_file(name), stop):
        if not (done.exists() and python.exists()):
            doing, base = f"installing {POETRY}", os.path.realpath(sys.executable)
            installers.uv(doing, ["venv", "--clear", "--python", base, folder], stop)
            flags = ("--compile-bytecode", POETRY)
            installers.uv(doing, ["pip", "install", "--python", python, *flags], stop)
            done.touch()
    return python
