"""A stack: a Python and its packages, as they are resolved for this machine."""

import hashlib
import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, BaseModel, StrictInt

from replicheck.model.kernels import Kernels, compiled_releases, pin_of
from replicheck.model.lock import Lock
from replicheck.model.versions import Range
from replicheck.support.tomlfile import Table

Platform = Literal["linux-64", "linux-aarch64", "osx-arm64"]


def host_platform() -> str:
    """This machine, in conda's words."""
    system = {"darwin": "osx", "win32": "win"}.get(sys.platform, sys.platform)
    machine = platform.machine().lower()
    return f"{system}-{'64' if machine in ('x86_64', 'amd64') else machine}"


def _requirement(text: str) -> str:
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise ValueError(f'"{text}" is not a requirement: {str(error).splitlines()[0]}') from None
    if requirement.url:
        raise ValueError(f'"{text}" names a URL; a lock must work through any mirror')
    return text


def python_version(text: str) -> str:
    """Returns the text if it is a supported Python version, or raises ValueError."""
    parts = text.split(".")
    is_version = len(parts) in (2, 3) and all(part.isdecimal() for part in parts)
    if not is_version or int(parts[0]) != 3 or int(parts[1]) < 6:
        raise ValueError(f'"{text}" is not a Python version from 3.6 on, such as "3.12"')
    return text


Requirements = tuple[Annotated[str, AfterValidator(_requirement)], ...]


class GpuBuild(Table):
    """The stack's CUDA build, for linux-64."""

    requirements: Requirements
    compute_capability: Range = ""  # beside what its kernels allow
    min_driver: StrictInt | None = None
    base_image: str | None = None


class Recipe(BaseModel, frozen=True, defer_build=True):
    """All that a lock is solved from."""

    platform: Platform
    python: str
    conda: tuple[str, ...]
    requirements: tuple[str, ...]
    overrides: tuple[str, ...]
    exclude_newer: date | None

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


@dataclass(frozen=True)
class Stack:
    """What a stack reference comes to on this machine: a lock, an interpreter, or neither."""

    name: str
    reference: str  # what `--stack` takes to name it again
    alias: str | None = None
    packages: Mapping[str, str] = field(default_factory=dict)
    lock: Lock | None = None
    interpreter: Path | None = None
    unavailable: str | None = None
    gpu: GpuBuild | None = None  # set when the lock is a GPU lock
    recipe: Recipe | None = None  # set when it comes from a stack.toml
    python_flag: str | None = None  # the `--python` that a project's file was read for
    notes: tuple[str, ...] = ()  # what the user should know about how that file was read
    kernels: Kernels = field(default_factory=dict)  # of those of its packages that have been read

    @property
    def unread_packages(self) -> list[str]:
        """The packages of its lock that may hold CUDA kernels, and are not in `kernels`."""
        releases = compiled_releases(self.lock) if self.lock else []
        return [pin for pin in map(pin_of, releases) if pin not in self.kernels]

    @property
    def flags(self) -> list[str]:
        """What a command needs to run on this stack again."""
        python = ["--python", self.python_flag] if self.python_flag else []
        return ["--stack", self.reference, *python]
