"""Solves a project's lock again with some releases replaced, and keeps all else that it can."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from replicheck.model.frameworks import FRAMEWORK_PACKAGES
from replicheck.model.lock import CondaFile, Lock, Project, PypiRelease, Source
from replicheck.model.stack import Recipe, host_platform
from replicheck.model.versions import package_name
from replicheck.provision import credentials, locking, sources
from replicheck.provision.projects import pyproject, solving
from replicheck.provision.projects.conda_environment import spec_name
from replicheck.provision.projects.contents import LockBuilder
from replicheck.provision.projects.snapshot import snapshot


def solve(base: Lock, recipe: Recipe, pins: Mapping[str, str], stop: threading.Event) -> Lock:
    """Solves a recipe that was made from `base`. The result has no own packages."""
    assert base.project
    in_conda = {f.name: pins[f.name] for f in base.conda if f.name in pins.keys() & base.from_conda}
    settings, conda = (
        _conda(base, base.project, in_conda, stop) if in_conda else (base.project, base.conda)
    )
    requirements = [
        r for r in map(Requirement, recipe.requirements) if package_name(r.name) not in in_conda
    ]
    declared = list(
        dict.fromkeys([*settings.indexes, *filter(None, map(sources.searched, base.pypi))])
    )
    with snapshot(None) as files, locking.workbench(conda, stop) as bench:
        found = LockBuilder(conda, files, declared)
        folder = bench.folder / "project"
        document = _project(base, requirements, recipe.overrides, pins, declared)
        pyproject.write_toml(folder / pyproject.NAME, document)
        where: list[str | Path] = ["--directory", folder]
        kept = solving.beside_conda(bench, [*where, "-r", folder / pyproject.NAME])
        solving.solve(found, bench, [*where, folder / pyproject.NAME, *kept], declared, base.pypi)
    for release in base.pypi:  # with the project's own hashes
        if release.name in found.pypi and found.pypi[release.name].version == release.version:
            found.pypi[release.name] = release
    return found.lock(settings)


def _conda(
    base: Lock, settings: Project, pins: Mapping[str, str], stop: threading.Event
) -> tuple[Project, tuple[CondaFile, ...]]:
    """Solves conda's packages with the pins. Of the others, only Python and frameworks are held."""
    held = {f.name: f.version for f in base.conda if f.name == "python"}
    wanted = {spec_name(spec) for spec in settings.conda_specs}
    held |= {f.name: f.version for f in base.conda if f.name in wanted & {*FRAMEWORK_PACKAGES}}
    held |= pins
    specs = (*sorted(wanted - held.keys()), *(f"{n} =={version}" for n, version in held.items()))
    has_cuda = any(file.name == "cuda-version" for file in base.conda)
    with locking.solver_errors():
        files = locking.solve_conda(
            specs,
            host_platform(),
            stop,
            channels=settings.channels,
            prefer=base.conda,
            host="gpu" if has_cuda else "cpu",
        )
    return settings.model_copy(update={"conda_specs": specs}), files


def _project(
    base: Lock,
    requirements: list[Requirement],
    overrides: tuple[str, ...],
    pins: Mapping[str, str],
    declared: list[Source],
) -> dict[str, Any]:
    """Returns a pyproject.toml in which each package comes from where the base has it."""
    assert base.project
    releases = {release.name: release for release in base.releases}
    names = {source: source.name or f"index{place}" for place, source in enumerate(declared)}
    dependencies, bound, exact = [], {}, []
    for requirement in requirements:
        name = canonicalize_name(requirement.name)
        release = releases.get(name)
        index = sources.searched(release) if isinstance(release, PypiRelease) else None
        if index and (index.kind == "index" or index not in base.project.indexes):
            bound[name] = {"index": names[index]}
        if (
            release
            and package_name(name) not in pins
            and " @ " in (text := sources.requirement(release))
        ):
            exact.append(text)
        dependencies.append(str(requirement))
    indexes = [
        {
            "name": names[source],
            "url": credentials.complete(source.url, source.name),
            "format": "flat" if source.kind == "links" else "simple",
            "explicit": source not in base.project.indexes,
            "default": bool(source.is_default),
        }
        for source in declared
    ]
    own = [package.name for package in base.own if package_name(package.name) not in pins]
    uv = {
        "index": indexes,
        "sources": bound,
        "override-dependencies": [*overrides, *exact],
        "exclude-dependencies": own,
    }
    project = {"name": "replicheck-stack", "version": "0", "dependencies": dependencies}
    return {"project": project, "tool": {"uv": uv}}
