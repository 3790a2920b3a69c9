"""Finds the cases that an upgrade cannot touch, since no package that they load has changed."""

import importlib.metadata
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from replicheck.execute import usage
from replicheck.model.cell import Cell, references
from replicheck.model.stack import Stack
from replicheck.model.versions import package_name
from replicheck.provision import prefix
from replicheck.record.store import Store
from replicheck.support.grouping import grouped
from replicheck.upgrade import cell_pairs

IDENTICAL = "the two environments are identical"
UNTOUCHED = "no package that it loads has changed"

# Stands for a module that every case loads.
_EVERYTHING = "*"
_STARTS_PROGRAMS = re.compile(rb"subprocess|multiprocessing|ProcessPool|os\.(system|popen|spawn)")
_LIBRARY = re.compile(r"\.(so|dylib)\b")


def changed_packages(baseline: Stack, candidate: Stack) -> set[str] | None:
    """Returns the packages whose files differ, or None for an interpreter, which has no lock."""
    if baseline.name == candidate.name:
        return set()
    if not (baseline.lock and candidate.lock):
        return None
    before, after = baseline.lock.builds, candidate.lock.builds
    return {name for name in {*before, *after} if before.get(name) != after.get(name)}


def untouched(cells: Sequence[Cell], stacks: tuple[Stack, Stack], store: Store) -> set[str]:
    """The names of the cases that need not run on the candidate.

    The cells have run on the baseline, and both stacks are built.
    """
    changed = changed_packages(*stacks)
    if changed is None:
        return set()
    modules = {module for stack in stacks for module in _modules_of(changed, stack)}
    if _EVERYTHING in modules:
        return set()
    pairs = cell_pairs.read_pairs(store, cells, stacks[0], stacks[0])
    without_evidence = {p.cell.workload.name for p in pairs if p.change.kind == "inconclusive"}
    return {
        name
        for name, own in grouped(cells, lambda cell: cell.workload.name).items()
        if name not in without_evidence and not _may_load(own, modules, store)
    }


def _may_load(cells: Sequence[Cell], modules: set[str], store: Store) -> bool:
    """What another program would import is not seen, so a case that may start one always may."""
    for cell in (*cells, *references(cells)):
        imports = usage.imports_of(store.cell_folder(cell))
        if imports is None or imports & modules:
            return True
    sources = cells[0].workload.folder.rglob("*.py")
    return bool(modules) and any(_STARTS_PROGRAMS.search(file.read_bytes()) for file in sources)


def _modules_of(packages: set[str], stack: Stack) -> Iterator[str]:
    """Yields the top-level names by which a program would come to use these packages."""
    assert stack.lock or not packages
    wanted = packages & stack.lock.builds.keys() if stack.lock else set()
    if stack.lock and any(r.is_cuda and package_name(r.name) in wanted for r in stack.lock.pypi):
        yield _EVERYTHING  # they are opened as libraries, with no import
    folders = prefix.prefix_of(stack).glob("lib/python*/site-packages") if wanted else ()
    found = set()
    for distribution in importlib.metadata.distributions(path=list(map(str, folders))):
        if (name := package_name(distribution.name)) in wanted:
            found.add(name)
            yield from _names_in(distribution)
    if wanted - found:  # Python itself, or a library from conda
        yield _EVERYTHING


def _names_in(distribution: importlib.metadata.Distribution) -> Iterator[str]:
    # A framework finds its plugins by such a group, as JAX does by `jax_plugins`.
    yield from (group.partition(".")[0] for group in distribution.entry_points.groups)
    if not distribution.files:
        yield _EVERYTHING
    for file in distribution.files or ():
        top = file.parts[0]
        if top.endswith(".pth") or (_is_outside(Path(file)) and _LIBRARY.search(file.name)):
            yield _EVERYTHING
        elif top != "__pycache__" and not top.endswith((".dist-info", ".egg-info")):
            yield re.split(r"[.-]", top)[0]  # `numpy.libs` and `tensorflow-plugins` too


def _is_outside(file: Path) -> bool:
    return file.is_absolute() or file.parts[0] == ".."
