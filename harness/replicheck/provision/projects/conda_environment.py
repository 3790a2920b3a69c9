"""Reads conda's environment.yml: py-rattler solves its packages, and uv its `pip:` section."""

import os
import re
from pathlib import Path
from typing import Any

import yaml

from replicheck.model.lock import CondaFile, Project
from replicheck.model.stack import host_platform
from replicheck.provision import credentials, locking
from replicheck.provision.projects.contents import LockBuilder
from replicheck.provision.projects.pyproject import read_text
from replicheck.provision.projects.reader import ReaderContext
from replicheck.provision.projects.reference import ExtrasAndGroups
from replicheck.provision.projects.requirements import Requirements
from replicheck.support.errors import BadInput

_COMMUNITY = "conda-forge"
_DEFAULTS = "main"  # the name under which the channels' host serves `defaults`


def spec_name(spec: str) -> str:
    """Returns the package that a conda requirement is for."""
    return re.split(r"[\s=<>!~\[]", spec.rpartition("::")[2].strip())[0].lower()


class CondaEnvironment(Requirements):
    kind = "conda"

    def __init__(self, path: Path, context: ReaderContext) -> None:
        super().__init__(path, context)
        self.starts = [path.parent]  # where conda runs pip
        document = _load(self.copy)
        self._specs: list[str] = []
        self._pip: list[str] = []
        for item in document["dependencies"]:
            if isinstance(item, dict) and item.keys() == {"pip"}:
                self._pip += _texts(item["pip"], "pip")
            elif isinstance(item, str):
                self._specs.append(item)
            else:
                raise BadInput("dependencies: an entry is neither a package nor a `pip:` list")
        self._channels = [
            os.path.expandvars(c) for c in _texts(document.get("channels"), "channels")
        ]
        if isinstance(variables := document.get("variables"), dict) and variables:
            names = ", ".join(map(str, variables))
            self.notes.append(f"its variables are not set ({names}); give a script them with --env")

    def read(self, choice: ExtrasAndGroups) -> LockBuilder:
        section = self.path.with_name(f"{self.path.name}.pip.txt")
        file = self.follow(section, "\n".join(self._pip))
        return self.solve(LockBuilder(self._solve_conda(), self.files, self.sources), file)

    def _solve_conda(self) -> tuple[CondaFile, ...]:
        specs = [re.sub(r"^defaults::", f"{_DEFAULTS}::", spec) for spec in self._specs]
        named = [name for name in self._channels if name != "nodefaults"] or [_COMMUNITY]
        named += [spec.partition("::")[0] for spec in specs if "::" in spec]
        public = (_DEFAULTS if name == "defaults" else credentials.public(name) for name in named)
        channels = list(dict.fromkeys(public))
        specs = [
            f"{credentials.public(channel)}::{rest}" if channel else rest
            for channel, _, rest in (spec.rpartition("::") for spec in specs)
        ]
        # Each attempt is a list of requirements, and one of channels.
        others = [spec for spec in specs if spec_name(spec) != "python"]
        if self.context.python:
            requirements = [[*others, f"python={self.context.python}"]]
        elif others == specs:
            requirements = [[*specs, f"python={self.python_versions()[0]}"], [*specs, "python"]]
        else:
            requirements = [specs]
        lists = [channels]
        if _DEFAULTS in channels and _COMMUNITY in channels[: channels.index(_DEFAULTS)]:
            # It would give only what conda-forge lacks, and its terms bar many users from it.
            lists.insert(0, [name for name in channels if name != _DEFAULTS])
        failure = None
        for tried in lists:
            for wanted in requirements:
                try:
                    with locking.solver_errors():
                        kind, stop = self.context.device_kind, self.context.stop
                        files = locking.solve_conda(
                            wanted, host_platform(), stop, channels=tried, host=kind
                        )
                except locking.Unsolvable as error:
                    failure = failure or error
                    continue
                self.settings = Project(channels=tuple(tried), conda_specs=tuple(wanted))
                return files
        raise BadInput(f"its conda packages cannot be resolved: {failure}")


def _load(file: Path) -> dict[str, Any]:
    try:
        document = yaml.safe_load(read_text(file))
    except yaml.YAMLError as error:
        # Not the whole message, which quotes a part of a line, and so perhaps of a token.
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        where = f"line {mark.line + 1}: " if mark else ""
        raise BadInput(f"is not valid YAML: {where}{problem or 'it is not text'}") from None
    if not (isinstance(document, dict) and isinstance(document.get("dependencies"), list)):
        raise BadInput("it has no list of `dependencies`, as conda's environment.yml has")
    return document


def _texts(value: object, key: str) -> list[str]:
    if value is None:
        return []
    if not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
        raise BadInput(f"{key}: is not a list of texts")
    return value
