"""Fills in the flags of `gate` and `check` that were not typed, from the project's settings."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import typer

from replicheck.catalog.catalog import Catalog
from replicheck.catalog.settings import (
    ENVIRONMENTS,
    FILE,
    TABLE,
    ConfiguredProject,
    Settings,
    find_project,
)
from replicheck.check.load import ScriptLoader
from replicheck.check.script import Script
from replicheck.check.script_options import ScriptOptions
from replicheck.cli.shared.terminal import say, stderr
from replicheck.model.expectation import DeviceKind
from replicheck.provision.resolver import Resolver
from replicheck.run import selection
from replicheck.support.errors import BadInput

T = TypeVar("T")

_DEFAULT_BRANCHES = ("origin/HEAD", "main", "origin/main", "master", "origin/master")
_SCRIPT_FLAGS = (
    "env",
    "steps",
    "deadline",
    "rtol",
    "distribute",
    "strict",
    "step",
    "network",
    "processes",
    "ignore",
)
# A reference's revision, its path, and its extras and pins.
_REFERENCE = re.compile(r"([^:]+:(?=\.\.?/))?(.*?)(\[.*|\+[\w.-]+\s*==.*)?", re.DOTALL)


class Choices:
    """A command's flags over the settings.

    The settings' scripts run in the project's folder, so the command moves there unless it was
    given a script. Paths are then returned as they are seen from there.
    """

    def __init__(self, context: typer.Context, has_own_script: bool) -> None:
        self._context = context
        self._typed_in = Path.cwd()
        found = find_project(self._typed_in)
        self.has_settings = found is not None
        self._project = found or ConfiguredProject(self._typed_in, Settings())
        self.settings = self._project.settings
        if self._project.folder != self._typed_in:
            shown = os.path.relpath(self._project.folder / FILE)
            is_moved = bool(self.settings.scripts) and not has_own_script
            say(stderr, f"Settings: {shown}" + ("; working in that folder" if is_moved else ""))
            if is_moved:
                os.chdir(self._project.folder)

    def is_typed(self, name: str) -> bool:
        source = self._context.get_parameter_source(name)
        return source is not None and source.name != "DEFAULT"

    def pick(self, name: str, typed: T) -> T:
        """The flag if it was typed, or else the setting, or else the flag's default."""
        setting = getattr(self.settings, name)
        return typed if self.is_typed(name) or setting in (None, ()) else setting

    def typed_path(self, path: Path | None) -> Path | None:
        return path and (path if Path.cwd() == self._typed_in else self._typed_in / path)

    def typed_reference(self, reference: str) -> str:
        revision, path, rest = _parts(reference)
        is_path = bool(revision) or (self._typed_in / path).exists()
        if Path.cwd() == self._typed_in or not is_path:
            return reference
        return f"{revision}./{os.path.relpath(self._typed_in / path)}{rest}"

    def script_options(self) -> ScriptOptions:
        chosen = {name: self.pick(name, self._context.params[name]) for name in _SCRIPT_FLAGS}
        chosen["no_sandbox"] = self._context.params["no_sandbox"]  # no file may switch it off
        return ScriptOptions(**{name: v for name, v in chosen.items() if v is not None})

    def scripts(self, loader: ScriptLoader) -> list[Script]:
        """Loads the settings' scripts."""
        try:
            return [loader.load_command(text) for text in self.settings.scripts]
        except BadInput as error:
            raise self._fault("scripts", str(error).removeprefix("--script: ")) from None

    def devices(self, typed: Sequence[str] | None) -> list[int]:
        texts = typed or [str(count) for count in self.settings.devices or ()]
        return selection.parse_devices(texts, "--devices")

    def catalog(self, typed: Path | None) -> Catalog:
        """The flag names cases in place of the built-in ones, and the setting beside them."""
        if typed or not self.settings.cases:
            return Catalog(self.typed_path(typed))
        return Catalog(self._existing("cases", self.settings.cases), with_built_in=True)

    def waivers(self, typed: Path | None) -> Path | None:
        if typed or not self.settings.waivers:
            return self.typed_path(typed)
        return self._existing("waivers", self.settings.waivers)

    def environment(self) -> str:
        """The project's environment file in the working tree, as a stack reference."""
        name = self._project.environment
        if name is None:
            raise BadInput(f"this folder has none of {', '.join(ENVIRONMENTS)}; name the stacks")
        _, path, rest = _parts(name)
        if self.settings.environment and not (self._project.folder / path).exists():
            if Catalog().has_stack(path):
                return name
            raise self._fault("environment", f"{path} does not exist")
        relative = os.path.relpath(self._project.folder / path)
        return ("" if "." in relative else "./") + relative + rest

    def baseline(self, typed_revision: str | None) -> str:
        """The same file at the baseline revision."""
        revision = typed_revision or self.settings.baseline or _default_branch()
        if revision is None:
            raise self._fault("baseline", "is not set, and git has no main branch here")
        file = self.environment()
        if not Path(_parts(file)[1]).is_file():
            raise self._fault("environment", f"{file} is no file, so git has no other of it")
        is_at_top = Path(".git").exists() or file.startswith(("./", "../"))
        return f"{revision}:{'' if is_at_top else './'}{file}"

    def resolver(self, catalog: Catalog, kind: DeviceKind, references: Sequence[str]) -> Resolver:
        """The settings' Python, extras and groups are for the project's own file alone."""
        own = Path(_parts(self._project.environment or "")[1]).name
        is_own = bool(own) and any(own in reference for reference in references)
        typed = [(name, self._context.params[name]) for name in ("python", "extras", "groups")]
        python, extras, groups = (self.pick(*flag) if is_own else flag[1] for flag in typed)
        return Resolver(catalog, kind, python, extras or (), groups or ())

    def _existing(self, key: str, path: str) -> Path:
        if not (self._project.folder / path).exists():
            raise self._fault(key, f"{path} does not exist")
        return Path(os.path.relpath(self._project.folder / path))

    def _fault(self, key: str, problem: str) -> BadInput:
        file = os.path.relpath(self._project.folder / FILE)
        return BadInput(f"{file}: tool.replicheck.{key}: {problem}")


def without_settings(missing: str, keys: str) -> BadInput:
    return BadInput(f"name {missing}, or set {keys} under {TABLE} in the project's {FILE}")


def _parts(reference: str) -> tuple[str, str, str]:
    match = _REFERENCE.fullmatch(reference)
    assert match
    return match[1] or "", match[2], match[3] or ""


def _default_branch() -> str | None:
    for name in _DEFAULT_BRANCHES:
        command = ["git", "rev-parse", "--verify", "--quiet", name]
        if subprocess.run(command, capture_output=True).returncode == 0:
            return name
    return None
