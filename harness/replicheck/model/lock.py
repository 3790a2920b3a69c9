"""A lock: every file of one stack on one platform, by name and hash.

Only a lock that was read from a user's project names hosts, and never with their credentials.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from replicheck.model.versions import package_name
from replicheck.support import digests
from replicheck.support.errors import BadInput
from replicheck.support.paths import display_path, write_atomically
from replicheck.support.tomlfile import Format, first_problem

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.+!-]*$")]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Source(_Frozen):
    """Where a project gets packages, other than from the index that the user has set.

    `links` is a page or a folder of files, and `file` is one file. A file of the project's own
    is `kept` in the cache, since only a git revision may have it.
    """

    kind: Literal["index", "links", "file", "kept"]
    url: str = ""
    name: str | None = None  # by which variables give its credentials
    is_default: bool | None = None  # it takes the place of the index that the user has set
    subdirectory: str | None = None


class CondaFile(_Frozen):
    channel: Word
    subdir: Word
    file: Word
    size: int
    sha256: Sha256
    channel_url: str | None = None  # of a channel that a project names by its URL

    @property
    def name(self) -> str:
        return self.file.rsplit("-", 2)[0]

    @property
    def version(self) -> str:
        return self.file.rsplit("-", 2)[1]


class PypiRelease(_Frozen):
    """A release, with each of its files that fits the platform: the installer picks one."""

    name: Word
    version: Word
    size: int
    files: dict[Word, Sha256]
    source: Source | None = None

    @property
    def is_cuda(self) -> bool:
        """Whether it is one of NVIDIA's wheels."""
        return self.name.lower().startswith(("nvidia-", "nvidia_"))

    @property
    def build(self) -> str:
        """The release's version and files, wherever they come from."""
        folder = self.source.subdirectory if self.source else None
        return f"{self.version} {digests.of_data([sorted(self.files.values()), folder])[:16]}"


class GitRelease(_Frozen):
    name: Word
    version: Word
    url: str
    commit: Word
    subdirectory: str | None = None

    @property
    def build(self) -> str:
        return f"{self.version} git {self.commit} {self.subdirectory or '.'}"


class OwnPackage(_Frozen):
    """A package in a folder of the user's. Cells run its code as it is at that time."""

    name: Word
    folder: str
    editable: bool


class Project(_Frozen):
    """What the lock of a user's project has, beside files with a hash."""

    git: tuple[GitRelease, ...] = ()
    own: tuple[OwnPackage, ...] = ()
    # The rest is for solving it again with a replaced pin.
    indexes: tuple[Source, ...] = ()  # those that are searched for any package
    overrides: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()
    conda_specs: tuple[str, ...] = ()


class Lock(_Frozen):
    """The format of a `*.lock.json` file."""

    format: Format
    inputs: Sha256  # of what stack.toml asked for, to tell when the lock is stale
    packages: dict[str, str]
    conda: tuple[CondaFile, ...]
    pypi: tuple[PypiRelease, ...]
    forced: str | None = None  # the conflict that a replaced pin was forced through
    held_back: tuple[str, ...] | None = None  # why `latest` lacks a framework's newest release
    project: Project | None = None

    @property
    def git(self) -> tuple[GitRelease, ...]:
        return self.project.git if self.project else ()

    @property
    def own(self) -> tuple[OwnPackage, ...]:
        return self.project.own if self.project else ()

    @property
    def digest(self) -> str:
        """A digest of what gets installed, however the file is laid out and wherever it is."""
        if self.project:
            releases = sorted((r.name, r.build) for r in self.releases)
            own = sorted(package.name for package in self.own)
            return digests.of_data([sorted(file.sha256 for file in self.conda), releases, own])
        places = {"conda": {"__all__": {"channel_url"}}, "pypi": {"__all__": {"source"}}}
        text = self.model_dump_json(include={"conda", "pypi"}, exclude=places)
        return hashlib.sha256(text.encode()).hexdigest()

    @property
    def releases(self) -> list[PypiRelease | GitRelease]:
        """What uv installs into the stack."""
        return [*self.pypi, *self.git]

    @property
    def builds(self) -> Mapping[str, str]:
        """For each package, a text that differs between two locks if what is installed does.

        A Python package from conda differs whenever any conda file does, since it may consist of
        several and load the libraries of others. Own packages are the same in every lock.
        """
        parts = [(package_name(f.name), f"{f.version} conda {f.sha256[:16]}") for f in self.conda]
        parts += [(package_name(release.name), release.build) for release in self.releases]
        parts += [(package_name(package.name), "the working tree") for package in self.own]
        all_conda = digests.of_data(sorted(file.sha256 for file in self.conda))[:16]
        parts += [(name, f"{self.packages[name]} with {all_conda}") for name in self.from_conda]
        builds: dict[str, str] = {}
        for name, build in sorted(parts):  # conda and an index may each have one of a name
            builds[name] = f"{builds[name]}, {build}" if name in builds else build
        return builds

    @property
    def from_conda(self) -> set[str]:
        """The Python packages that conda's files bring."""
        others = [*(r.name for r in self.releases), *(package.name for package in self.own)]
        return self.packages.keys() - {"python", *map(package_name, others)}

    @property
    def has_cuda(self) -> bool:
        return any(release.is_cuda for release in self.pypi)

    @property
    def download_size(self) -> int:
        return sum(file.size for file in self.conda) + sum(release.size for release in self.pypi)


def read_lock(path: Path) -> Lock:
    try:
        return Lock.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise BadInput(
            f"{display_path(path)}: {first_problem(error)}; "
            f"write it again with `replicheck stacks lock {path.parent.name}`"
        ) from None


def write_lock(path: Path, lock: Lock) -> None:
    write_atomically(path, json.dumps(lock.model_dump(exclude_none=True), indent=1) + "\n")
