"""What a project's pyproject.toml and uv.toml declare."""

import json
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from packaging.utils import canonicalize_name
from pydantic import ValidationError

from replicheck.provision import credentials
from replicheck.provision.projects import snapshot
from replicheck.provision.projects.pyproject_shape import Shape
from replicheck.provision.projects.reference import ExtrasAndGroups
from replicheck.support.errors import BadInput
from replicheck.support.tomlfile import first_problem

NAME = "pyproject.toml"
# All that uv and Poetry look at to understand a project, short of building it.
SETTINGS = (NAME, "uv.toml", "poetry.toml", "setup.py", "setup.cfg")


def read_text(path: Path) -> str:
    """Reads a file of a project in UTF-8, or in the UTF-16 that PowerShell writes."""
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise BadInput(f"{path}: is not UTF-8 text: {error.reason} at byte {error.start}") from None
    credentials.learn(text)
    return text


def read_toml(path: Path) -> dict[str, Any]:
    """Reads a TOML file. One that is missing is empty."""
    try:
        return tomllib.loads(read_text(path)) if path.is_file() else {}
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path}: is not valid TOML: {error}") from None


def table(document: Any, *keys: str) -> dict[str, Any]:
    """Returns a nested table, which is empty if it is missing. The tools refuse a wrong type."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


@dataclass(frozen=True)
class Pyproject:
    folder: Path
    document: dict[str, Any]

    @staticmethod
    def of(folder: Path) -> "Pyproject":
        project = Pyproject(folder, read_toml(folder / NAME))
        try:
            Shape.model_validate(
                {**project.document, "tool": {"uv": project.uv, "poetry": project.poetry}}
            )
        except ValidationError as error:
            raise BadInput(f"{folder / NAME}: {first_problem(error)}") from None
        return project

    @property
    def project(self) -> dict[str, Any]:
        return table(self.document, "project")

    @property
    def poetry(self) -> dict[str, Any]:
        return table(self.document, "tool", "poetry")

    @property
    def uv(self) -> dict[str, Any]:
        return table(self.document, "tool", "uv") | read_toml(self.folder / "uv.toml")

    @property
    def name(self) -> str | None:
        name = self.project.get("name") or self.poetry.get("name")
        return canonicalize_name(str(name)) if name else None

    @property
    def version(self) -> str | None:
        """Its version, unless the build works that out."""
        if "version" in self.project.get("dynamic", ()) or "dynamic" in self._backend:
            return None
        return self.project.get("version") or self.poetry.get("version")

    @property
    def offered(self) -> ExtrasAndGroups:
        groups = [*table(self.document, "dependency-groups")]
        if "dev-dependencies" in self.uv:
            groups.append("dev")
        return ExtrasAndGroups.of(table(self.project, "optional-dependencies"), groups)

    @property
    def _backend(self) -> str:
        return str(table(self.document, "build-system").get("build-backend", ""))

    @property
    def can_be_editable(self) -> bool:
        """False for meson, whose editable install needs its build folder at each import."""
        return self._backend != "mesonpy"

    @property
    def is_built_by_poetry(self) -> bool:
        if "build-system" in self.document or (self.folder / "setup.py").is_file():
            return self._backend.startswith("poetry")
        return "name" in self.poetry or (self.folder / "poetry.lock").is_file()

    @property
    def names_backend(self) -> bool:
        return "build-system" in self.document or "package" in self.uv or "name" in self.poetry

    @property
    def is_package(self) -> bool:
        """Whether the project's tool installs the project itself, and not just what it needs."""
        if "package" in self.uv:
            return bool(self.uv["package"])
        if not self.poetry.get("package-mode", True):
            return False
        if self.is_built_by_poetry:  # Poetry 1 went on without a package if it found no code
            module = (self.name or "").replace("-", "_")
            places = [*self.folder.glob("*"), *self.folder.glob("src/*")]
            return "packages" in self.poetry or module in (p.stem.lower() for p in places)
        has_setup = (self.folder / "setup.py").is_file() or table(
            self.document, "tool", "setuptools"
        )
        return "build-system" in self.document or bool(has_setup)


def make_readable(folder: Path, files: snapshot.Snapshot) -> None:
    """Rewrites the copied settings in and above a folder as UTF-8, without pins on the tools."""
    demands: dict[str, list[tuple[str, ...]]] = {
        NAME: [("tool", "uv", "required-version"), ("tool", "poetry", "requires-poetry")],
        "uv.toml": [("required-version",)],
    }
    for place in (p for p in (folder, *folder.parents) if p.is_relative_to(files.folder)):
        for name, keys in demands.items():
            if document := read_toml(place / name):
                removed = [table(document, *parents).pop(key, None) for *parents, key in keys]
                # Only then, since a changed file marks a version that comes from git as dirty.
                if any(removed) or json.detect_encoding((place / name).read_bytes()) != "utf-8":
                    write_toml(place / name, document)


def write_toml(copy: Path, document: dict[str, Any]) -> None:
    snapshot.write(copy, tomlkit.dumps(document).encode())


def path_dependencies(copy: Path, files: snapshot.Snapshot) -> Iterator[Path]:
    """Yields the user's folders that a copied project names as dependencies. Copies its wheels."""
    project = Pyproject.of(copy)
    groups = table(project.poetry, "group").values()
    tables = [table(project.uv, "sources"), *(table(group, "dependencies") for group in groups)]
    tables += [table(project.poetry, key) for key in ("dependencies", "dev-dependencies")]
    values: list[Any] = [value for declared in tables for value in declared.values()]
    for value in values:
        alternatives: Any = value if isinstance(value, list) else [value]
        for source in alternatives:
            if isinstance(source, dict) and "path" in source:
                original = files.original(copy / source["path"])
                if not files.add_file(original, or_working_tree=True) and original.is_dir():
                    yield original


def is_local(url: str) -> bool:
    return url.startswith("file:") or not re.match(r"[\w+.-]+(@[\w.-]+)?:", url)
