"""Has uv install locked releases, each from where its lock says."""

import os
import re
import tempfile
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

from replicheck.model.lock import GitRelease, Lock, PypiRelease, Source
from replicheck.provision import credentials, installers
from replicheck.provision.archive import Archive
from replicheck.support import digests
from replicheck.support.errors import MachineError
from replicheck.support.grouping import grouped

_DOING = "installing packages"


def install_lock(lock: Lock, python: Path, archive: Archive | None, stop: threading.Event) -> None:
    """Installs a lock's releases for that interpreter. Only a project's lock may use a compiler."""
    target: list[str | Path] = ["--python", python]
    if not lock.project:
        target += installers.build_isolation([file.name for file in lock.conda])
        # uv keeps a built wheel for each setting. Without this one, a stack would get the wheel
        # that another stack's setuptools had built, and its files would depend on the cache.
        tools = digests.of_data([file.sha256 for file in lock.conda])[:16]
        target.append(f"--config-setting=replicheck-tools={tools}")
    indexes = lock.project.indexes if lock.project else None
    if archive:
        releases = [release.model_copy(update={"source": None}) for release in lock.pypi]
        install(_DOING, releases, [*target, *archive.uv_options(lock)], stop, indexes)
    else:
        install(_DOING, lock.pypi, target, stop, indexes)
    if lock.git:  # apart, since a commit takes the place of a hash
        _uv_install(
            _DOING, map(requirement, lock.git), target, index_variables(indexes or ()), stop
        )


def install(
    doing: str,
    releases: Sequence[PypiRelease],
    options: Sequence[str | Path],
    stop: threading.Event,
    indexes: Sequence[Source] | None = None,
) -> None:
    """Installs exactly these files. A source release finds its build tools in `indexes`."""
    for source, group in grouped(releases, searched).items():
        lines = [
            " ".join([requirement(r), *(f"--hash=sha256:{digest}" for digest in r.files.values())])
            for r in group
        ]
        variables = dict(installers.NO_COMPILER) if indexes is None else {}
        if source:
            others = [index for index in indexes or () if index != source]
            variables |= index_variables([source, *others])
            # uv asks these last. Going on to them is safe, as hashes decide, but hides a 401.
            is_last = source.is_default or source.kind == "links"
            variables["UV_INDEX_STRATEGY"] = "unsafe-first-match" if is_last else "first-index"
        _uv_install(doing, lines, [*options, "--require-hashes"], variables, stop)


def searched(release: PypiRelease) -> Source | None:
    """Returns the project's index or page of links that has the release, if it comes from one."""
    source = release.source
    return source if source and source.kind in ("index", "links") else None


def _uv_install(
    doing: str,
    lines: Iterable[str],
    options: Sequence[str | Path],
    variables: dict[str, str],
    stop: threading.Event,
) -> None:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".txt") as file:
        file.write("\n".join(lines))
        file.flush()
        arguments = ["pip", "install", "-r", file.name, "--no-deps", *options]
        installers.uv(doing, arguments, stop, variables)


def requirement(release: PypiRelease | GitRelease) -> str:
    """Returns the requirement for exactly this release. It may hold credentials."""
    if isinstance(release, GitRelease):
        url, folder = (
            f"git+{credentials.complete(release.url)}@{release.commit}",
            release.subdirectory,
        )
    elif not release.source or searched(release):
        return f"{release.name}=={release.version}"
    elif release.source.kind == "file":
        url, folder = credentials.complete(release.source.url), release.source.subdirectory
    else:
        ((name, sha256),) = release.files.items()
        if not kept_file(name, sha256).is_file():
            raise MachineError(f"{name} is no longer in the cache; name the project's file again")
        url, folder = kept_file(name, sha256).as_uri(), release.source.subdirectory
    return f"{release.name} @ {url}" + (f"#subdirectory={folder}" if folder else "")


def kept_file(name: str, sha256: str) -> Path:
    """Returns where the cache has its copy of a wheel that lies in a project."""
    return installers.downloads() / "files" / sha256 / name


def login_variables(sources: Iterable[Source]) -> dict[str, str]:
    """Returns uv's variables with the credentials of indexes that a project's file names."""
    variables = {}
    for source in sources:
        if source.name and (login := credentials.login(source.url, source.name)):
            start = "UV_INDEX_" + re.sub(r"\W", "_", source.name).upper()
            variables[f"{start}_USERNAME"], variables[f"{start}_PASSWORD"] = login
    return variables


def index_variables(sources: Iterable[Source]) -> dict[str, str]:
    """Returns uv's variables that add these sources to the user's. Flags would show in `ps`."""
    indexes, links, variables = [], [], {}
    for source in sources:
        url = credentials.complete(source.url, source.name)
        if source.kind == "links":
            links.append(url)
        elif source.is_default:
            variables["UV_DEFAULT_INDEX"] = url
        else:
            indexes.append(url)
    for name, urls, separator in (("UV_INDEX", indexes, " "), ("UV_FIND_LINKS", links, ",")):
        if urls:
            variables[name] = separator.join(filter(None, [*urls, os.environ.get(name)]))
    return variables
