"""Has uv solve the versions and hashes that a project's file does not give."""

import contextlib
import re
import threading
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from replicheck.model.lock import PypiRelease, Source
from replicheck.model.stack import host_platform
from replicheck.model.versions import package_name
from replicheck.provision import credentials, installers, locking, sources
from replicheck.provision.locking import Workbench
from replicheck.provision.projects.contents import LockBuilder, PylockEntry, fitting_files
from replicheck.support.errors import MachineError
from replicheck.support.grouping import grouped

_FROM_INDEX = re.compile(r"^([\w.-]+)==\S+.*\n\s+# from (\S+)", re.MULTILINE)


def solve(
    contents: LockBuilder,
    bench: Workbench,
    arguments: Sequence[str | Path],
    declared: Sequence[Source],
    prefer: Sequence[PypiRelease] = (),
) -> None:
    """Adds what uv resolves these arguments to. `declared` are the sources that they name."""
    contents.from_conda = bench.from_conda
    variables = sources.login_variables(declared)
    entries = bench.compile(arguments, host_platform(), prefer, variables)
    indexes = {}
    if declared:  # only uv's other format says which index had a package
        pins = (f"{e['name']}=={e['version']}" for e in entries if "version" in e)
        answer = bench.listing("annotated.txt", pins)
        flags = ("--emit-index-annotation", "--no-annotate")
        bench.compile_to(answer, [*arguments, *flags], host_platform(), variables)
        by_url = {source.url.rstrip("/"): source.url for source in declared}
        for name, url in _FROM_INDEX.findall(answer.read_text(encoding="utf-8")):
            indexes[name] = by_url.get(credentials.public(url).rstrip("/"))
    for entry in entries:
        if "archive" not in entry:
            entry["index"] = indexes.get(entry["name"])
    if incomplete := contents.add(entries, bench.folder):
        raise MachineError(f"the package index gives no sha256 for {incomplete[0]['name']}")


def beside_conda(bench: Workbench, arguments: Sequence[str | Path]) -> list[str | Path]:
    """Returns the flags that keep each of conda's packages, unless these requirements rule it out.

    That is what pip does in a conda environment.
    """
    if not bench.from_conda:
        return []
    with locking.solver_errors():
        trial = ["pip", "install", "--dry-run", "--output-format=json", f"--python={bench.python}"]
        changes = installers.uv("solving requirements", [*trial, *arguments], bench.stop, {})
    replaced = set(re.findall(r'"name": "([^"]+)"', changes))
    kept = bench.from_conda.keys() - set(map(package_name, replaced))
    return ["--excludes", bench.listing("excludes.txt", kept)]


def complete(
    contents: LockBuilder, entries: Sequence[PylockEntry], folder: Path, stop: threading.Event
) -> None:
    """Adds packages whose lock gives no version or no SHA-256, by asking for exactly those."""
    if not entries:
        return

    def source(entry: PylockEntry) -> Source | None:
        return contents.source(entry, next(iter(fitting_files(entry, contents.target)), {}))

    def requirement(entry: PylockEntry) -> str:
        if place := entry.get("vcs"):
            url = (
                f"git+{credentials.complete(contents.git_url(place, folder))}@{place['commit-id']}"
            )
        elif (found := source(entry)) and found.kind in ("file", "kept"):
            place = fitting_files(entry, contents.target)[0]
            is_kept = found.kind == "kept"
            url = (
                contents.keep(place, folder)["url"] if is_kept else credentials.complete(found.url)
            )
        else:
            return f"{entry['name']}=={entry['version']}"
        inside = place.get("subdirectory")
        return f"{entry['name']} @ {url}" + (f"#subdirectory={inside}" if inside else "")

    with locking.workbench(contents.conda, stop) as bench:
        for entry in entries:
            found = source(entry)
            is_searched = found and found.kind in ("index", "links")
            variables = sources.index_variables([found] if found and is_searched else [])
            listed = bench.listing("requirements.in", [requirement(entry)])
            (solved,) = bench.compile([listed, "--no-deps"], host_platform(), (), variables)
            if "index" in entry:
                solved["index"] = entry["index"]
            if contents.add([solved], bench.folder):
                raise MachineError(f"the package index gives no sha256 for {entry['name']}")
            _check_hash(contents, entry)


def _check_hash(contents: LockBuilder, entry: PylockEntry) -> None:
    """Checks a completed package against the lock's SHA-256, or notes that the lock has none."""
    name = canonicalize_name(entry["name"])
    if name not in contents.pypi:
        return
    locked = {f.get("hashes", {}).get("sha256") for f in fitting_files(entry, contents.target)}
    if not any(locked):
        contents.notes.append(f"it has no SHA-256 for {name}, so today's file is taken unchecked")
    elif locked.isdisjoint(contents.pypi[name].files.values()):
        raise locking.Unsolvable(f"the file of {name} does not have the lock's SHA-256")


def add_sizes(contents: LockBuilder, stop: threading.Event) -> None:
    """Asks the indexes for the sizes that a lock lacks. They only tell how much a build fetches."""
    lacking = [
        release
        for release in contents.pypi.values()
        if not release.size
        and (not release.source or sources.searched(release))
        and all(name.endswith(".whl") for name in release.files)
    ]
    if not lacking:
        return
    with locking.workbench(contents.conda, stop) as bench:
        for source, group in grouped(lacking, sources.searched).items():
            listed = bench.listing("requirements.in", map(sources.requirement, group))
            variables = sources.index_variables([source] if source else [])
            with contextlib.suppress(MachineError):  # the build will say what is wrong
                flags = ("--no-deps", "--only-binary", ":all:")
                for entry in bench.compile([listed, *flags], host_platform(), (), variables):
                    size = max(wheel.get("size", 0) for wheel in entry["wheels"])
                    release = contents.pypi[entry["name"]]
                    contents.pypi[entry["name"]] = release.model_copy(update={"size": size})
