"""Solves a stack's recipe into a lock: the only place where a solver runs."""

import json
import tempfile
import threading
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from replicheck.catalog.interpreter import distributions
from replicheck.catalog.lock import CondaFile, Lock, PypiRelease
from replicheck.catalog.stack import Recipe, host_platform
from replicheck.catalog.versions import package_name
from replicheck.errors import MachineTrouble
from replicheck.provision import installers
from replicheck.provision.prefix import in_use

_UV_PLATFORMS = {
    "linux-64": "x86_64-manylinux_2_28",
    "linux-aarch64": "aarch64-manylinux_2_28",
    "osx-arm64": "aarch64-apple-darwin",
}


def solve(recipe: Recipe, stop: threading.Event) -> Lock:
    with in_use(installers.downloads()), tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        conda = _solve_conda(recipe, recipe.platform, folder, stop)
        # uv needs an interpreter that runs here, to read the metadata of source releases.
        prefix = folder / "prefix"
        local = _solve_conda(recipe, host_platform(), folder, stop)
        installers.install_conda(local, prefix, prefix, stop)
        from_conda = distributions(prefix.glob("lib/python*/site-packages"))
        pypi = _solve_pypi(recipe, prefix, from_conda, folder, stop)
    conda_versions = dict(file.file.rsplit("-", 2)[:2] for file in conda)
    packages = {"python": conda_versions["python"]}
    packages |= {name: conda_versions.get(name, version) for name, version in from_conda.items()}
    packages |= {package_name(release.name): release.version for release in pypi}
    return Lock(
        format=1,
        inputs=recipe.digest,
        packages=dict(sorted(packages.items())),
        conda=conda,
        pypi=pypi,
    )


def _solve_conda(
    recipe: Recipe, platform: str, folder: Path, stop: threading.Event
) -> tuple[CondaFile, ...]:
    answer = folder / "conda.json"
    specs = [f"python={recipe.python}", *recipe.conda]
    request = {"platform": platform, "specs": specs, "answer": str(answer)}
    installers.conda(f"solving conda packages for {platform}", "solve", request, stop)
    return tuple(CondaFile(**file) for file in json.loads(answer.read_bytes()))


def _solve_pypi(
    recipe: Recipe, prefix: Path, from_conda: Iterable[str], folder: Path, stop: threading.Event
) -> tuple[PypiRelease, ...]:
    def listing(name: str, lines: Iterable[str]) -> Path:
        (folder / name).write_text("\n".join(lines), encoding="utf-8")
        return folder / name

    answer = folder / "pylock.toml"
    arguments: list[str | Path] = [
        *("pip", "compile", listing("requirements.in", recipe.requirements)),
        *("--overrides", listing("overrides.txt", recipe.overrides)),
        *("--excludes", listing("excludes.txt", from_conda)),
        *("--python", prefix / "bin/python", "--python-platform", _UV_PLATFORMS[recipe.platform]),
        *("--output-file", answer),
        "--no-build-isolation",  # or exclude_newer would hide setuptools too
    ]
    if recipe.exclude_newer:
        arguments += ["--exclude-newer", f"{recipe.exclude_newer}T23:59:59Z"]
    installers.uv(f"solving requirements for {recipe.platform}", arguments, stop)
    packages = tomllib.loads(answer.read_text(encoding="utf-8")).get("packages", [])
    return tuple(_release(package) for package in packages)


def _release(package: dict[str, Any]) -> PypiRelease:
    files = package.get("wheels") or [package["sdist"]]
    if not all("url" in file and "sha256" in file.get("hashes", {}) for file in files):
        raise MachineTrouble(f"the package index gives no sha256 for {package['name']}")
    return PypiRelease(
        name=package["name"],
        version=package["version"],
        size=max(file.get("size", 0) for file in files),
        files={
            unquote(urlsplit(file["url"]).path.rsplit("/", 1)[-1]): file["hashes"]["sha256"]
            for file in files
        },
    )
