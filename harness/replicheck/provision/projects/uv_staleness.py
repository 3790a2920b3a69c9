"""Tells whether a uv.lock still has what its projects ask for.

`uv lock --check` cannot say: it also calls a lock stale when the user has set a mirror, and it
needs the indexes.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from replicheck.provision.projects.pyproject import Pyproject, table

Table = dict[str, Any]


def problem(lock: Table, root: Pyproject, members: Mapping[str, Pyproject]) -> str | None:
    """Returns the first difference that would make uv install something else, if there is one."""
    if root.name and root.name not in members:
        return f"it lacks the project {root.name}"
    packages = lock.get("package", ())
    of_manifest = table(lock, "manifest")
    for key, name in (
        ("override-dependencies", "overrides"),
        ("constraint-dependencies", "constraints"),
    ):
        if found := _unmet(root.uv.get(key, ()), of_manifest.get(name, ()), packages):
            return found
    for package in packages:
        project = members.get(package["name"])
        if project and "metadata" in package and (found := _of_member(package, project, packages)):
            return found
    return None


def _of_member(package: Table, project: Pyproject, packages: Iterable[Table]) -> str | None:
    locked = table(package, "metadata").get("requires-dist", [])
    of_groups = [r for group in table(package, "metadata", "requires-dev").values() for r in group]
    declared = [*project.project.get("dependencies", ())]
    declared += [
        r for extra in table(project.project, "optional-dependencies").values() for r in extra
    ]
    in_groups = [
        r for group in table(project.document, "dependency-groups").values() for r in group
    ]
    in_groups += project.uv.get("dev-dependencies", ())
    if not {"dependencies", "optional-dependencies"} & set(project.project.get("dynamic", ())):
        others = [text for text in _requirements(declared) if _name(text) != package["name"]]
        if found := _unmet(map(str, others), locked, packages):
            return found
        if gone := {r["name"] for r in locked} - {package["name"], *map(_name, others)}:
            return f"it still has {min(gone)}"
    return _unmet(in_groups, of_groups, packages) or _moved(project, [*locked, *of_groups])


def _unmet(
    texts: Iterable[object], locked: Iterable[Table], packages: Iterable[Table]
) -> str | None:
    """Finds a requirement that was not locked, and that the locked releases do not meet either."""
    for wanted in _requirements(texts):
        extras = set(map(canonicalize_name, wanted.extras))
        same = [
            r for r in locked if r["name"] == _name(wanted) and extras <= set(r.get("extras", ()))
        ]
        if not same:
            return f"it lacks {wanted.name}" + (f"[{','.join(sorted(extras))}]" if extras else "")
        if any(SpecifierSet(r.get("specifier", "")) == wanted.specifier for r in same):
            continue
        versions = [p["version"] for p in packages if p["name"] == _name(wanted) and "version" in p]
        from_index = any(
            r.keys().isdisjoint({"git", "url", "path", "editable", "directory"}) for r in same
        )
        if from_index and versions and not any(wanted.specifier.filter(versions, prereleases=True)):
            return f"it has {wanted.name} {versions[-1]}, not {wanted.specifier}"
    return None


def _moved(project: Pyproject, locked: Iterable[Table]) -> str | None:
    """Finds a package that is now to come from git, or from another revision there."""
    for name, source in table(project.uv, "sources").items():
        urls = [unquote(r.get("git", "")) for r in locked if r["name"] == canonicalize_name(name)]
        if urls and isinstance(source, dict) and "git" in source and "marker" not in source:
            wanted = source.get("rev") or source.get("tag") or source.get("branch") or ""
            if not any(url and url.partition("#")[0].endswith(wanted) for url in urls):
                return f"it does not have {name} from git {wanted}".strip()
    return None


def _requirements(texts: Iterable[object]) -> Iterator[Requirement]:
    for text in texts:
        with contextlib.suppress(InvalidRequirement):  # uv takes some that the standard does not
            if isinstance(text, str):
                yield Requirement(text)


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)
