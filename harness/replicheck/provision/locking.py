"""Runs the solvers, and solves a stack's recipe into a lock."""

import contextlib
import json
import re
import tempfile
import threading
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from replicheck.catalog.interpreter import distributions
from replicheck.model.expectation import DeviceKind
from replicheck.model.lock import CondaFile, GitRelease, Lock, PypiRelease
from replicheck.model.stack import Recipe, host_platform
from replicheck.model.versions import package_name
from replicheck.provision import credentials, installers, sources
from replicheck.provision.prefix import in_use, install_interpreter
from replicheck.support.errors import MachineError

_UV_LOCK_FILE = "pylock.toml"
_UV_PLATFORMS = {
    "linux-64": "x86_64-manylinux_2_28",
    "linux-aarch64": "aarch64-manylinux_2_28",
    "osx-arm64": "aarch64-apple-darwin",
}
_NETWORK = re.compile(
    r"Failed to (fetch|download)|Request failed|error sending request|os error 28"
    r"|attempts to connect"  # Poetry's words
)


class Unsolvable(MachineError):
    """The requirements cannot be solved. The message is the solver's reason."""


@dataclass(frozen=True)
class Workbench:
    """A temporary folder with an interpreter, which uv needs to read source releases."""

    folder: Path
    from_conda: Mapping[str, str]  # the Python packages that came with the interpreter
    stop: threading.Event

    @property
    def python(self) -> Path:
        return self.folder / "prefix/bin/python"

    def listing(self, name: str, lines: Iterable[str]) -> Path:
        """Writes a file of requirements."""
        (self.folder / name).write_text("\n".join(lines), encoding="utf-8")
        return self.folder / name

    def compile(
        self,
        arguments: Sequence[str | Path],
        platform: str,
        prefer: Sequence[PypiRelease] = (),
        variables: Mapping[str, str] = installers.NO_COMPILER,
    ) -> list[dict[str, Any]]:
        """Has uv solve, and returns the packages of the pylock.toml that it writes in `folder`."""
        answer = self.folder / _UV_LOCK_FILE
        # uv keeps to the versions in the file that it is about to write.
        preferred = [
            f'[[packages]]\nname="{r.name}"\nversion="{r.version}"'
            + (f'\nindex="{index.url}"' if (index := sources.searched(r)) else "")
            for r in prefer
        ]
        answer.unlink(missing_ok=True)
        if preferred:
            self.listing(_UV_LOCK_FILE, ['lock-version="1.0"', 'created-by="uv"', *preferred])
        self.compile_to(answer, arguments, platform, variables)
        return list(tomllib.loads(answer.read_text(encoding="utf-8")).get("packages", []))

    def compile_to(
        self,
        answer: Path,
        arguments: Sequence[str | Path],
        platform: str,
        variables: Mapping[str, str],
    ) -> None:
        """Has uv solve into a file, whose name gives its format."""
        target: list[str | Path] = [
            *("--python", self.python, "--python-platform", _UV_PLATFORMS[platform]),
            *("--output-file", answer),
        ]
        with solver_errors():
            doing = f"solving requirements for {platform}"
            installers.uv(doing, ["pip", "compile", *arguments, *target], self.stop, variables)


@contextlib.contextmanager
def solver_errors() -> Iterator[None]:
    """Turns a tool's failure into Unsolvable, unless the network or the disk is at fault."""
    try:
        yield
    except installers.CallFailed as error:
        if _NETWORK.search(error.output):
            raise
        noise = r"error: |No solution found when \w+ dependencies|cause: "
        raise Unsolvable(" ".join(re.sub(noise, "", error.output).split())) from None


@contextlib.contextmanager
def workbench(conda: Sequence[CondaFile], stop: threading.Event) -> Iterator[Workbench]:
    with in_use(installers.downloads()), tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        install_interpreter(conda, folder / "prefix", folder / "prefix", stop)
        yield Workbench(
            folder, distributions(folder.glob("prefix/lib/python*/site-packages")), stop
        )


def solve(
    recipe: Recipe,
    stop: threading.Event,
    *,
    conda: tuple[CondaFile, ...] | None = None,
    prefer: Sequence[PypiRelease] = (),
) -> Lock:
    """Solves the recipe's conda and PyPI packages into a lock.

    `conda` is an interpreter that is already solved for this host. The versions in `prefer` are
    kept where they can be.
    """
    specs = [f"python={recipe.python}", *recipe.conda]
    local = conda or solve_conda(specs, host_platform(), stop)
    is_local = recipe.platform == host_platform()
    conda = local if is_local else solve_conda(specs, recipe.platform, stop)
    with workbench(local, stop) as bench:
        arguments: list[str | Path] = [
            bench.listing("requirements.in", recipe.requirements),
            *("--overrides", bench.listing("overrides.txt", recipe.overrides)),
            *("--excludes", bench.listing("excludes.txt", bench.from_conda)),
            *installers.build_isolation(bench.from_conda),
        ]
        if recipe.exclude_newer:
            arguments += ["--exclude-newer", f"{recipe.exclude_newer}T23:59:59Z"]
        pypi = tuple(map(_release, bench.compile(arguments, recipe.platform, prefer)))
    packages = versions(conda, bench.from_conda, pypi)
    return Lock(format=1, inputs=recipe.digest, packages=packages, conda=conda, pypi=pypi)


def versions(
    conda: Sequence[CondaFile],
    from_conda: Mapping[str, str],
    releases: Iterable[PypiRelease | GitRelease],
) -> dict[str, str]:
    """Returns the versions of Python and of its packages."""
    of_files = {file.name: file.version for file in conda}
    packages = {"python": of_files["python"]}
    packages |= {name: of_files.get(name, version) for name, version in from_conda.items()}
    packages |= {package_name(release.name): release.version for release in releases}
    return dict(sorted(packages.items()))


def solve_conda(
    specs: Sequence[str],
    platform: str,
    stop: threading.Event,
    *,
    channels: Sequence[str] = (),
    prefer: Sequence[CondaFile] = (),
    host: DeviceKind | None = None,
) -> tuple[CondaFile, ...]:
    """Solves conda packages for the oldest supported system, or with `host` for this machine."""
    with in_use(installers.downloads()), tempfile.NamedTemporaryFile() as answer:
        request = {
            "platform": platform,
            "specs": specs,
            "channels": channels,
            "prefer": [file.file for file in prefer],
            "host": host,
            "logins": credentials.conda_logins(channels),
            "answer": answer.name,
        }
        installers.conda(f"solving conda packages for {platform}", "solve", request, stop)
        files = json.loads(answer.read())
    if lacking := [file["file"] for file in files if not file["sha256"]]:
        raise MachineError(f"the conda channel gives no sha256 for {lacking[0]}")
    return tuple(CondaFile(**file) for file in files)


def file_name(url: str) -> str:
    return unquote(urlsplit(url).path.rsplit("/", 1)[-1])


def _release(package: dict[str, Any]) -> PypiRelease:
    if package.keys() & {"vcs", "directory", "archive"}:
        raise Unsolvable(f"{package['name']} comes from a URL or a folder, not from the index")
    files = package.get("wheels") or [package["sdist"]]
    if not all("url" in file and "sha256" in file.get("hashes", {}) for file in files):
        raise MachineError(f"the package index gives no sha256 for {package['name']}")
    return PypiRelease(
        name=package["name"],
        version=package["version"],
        size=max(file.get("size", 0) for file in files),
        files={file_name(file["url"]): file["hashes"]["sha256"] for file in files},
    )
