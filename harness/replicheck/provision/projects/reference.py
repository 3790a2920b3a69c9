"""The reference to a project's file: `[REV:]PATH[[EXTRA,group:GROUP]]`."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from replicheck.provision.projects.git import Revision
from replicheck.support.errors import BadInput

_GROUP = "group:"
_CHOICE = re.compile(r"(.+)\[([^\[\]]*)\]", re.DOTALL)
# As in `main@{2024-05-01 12:00}`, a colon between braces belongs to the revision.
_REVISION = re.compile(r"((?:[^:{]|\{[^}]*\})*):(.*)", re.DOTALL)
_TEXT_SUFFIXES = (".txt", ".in", ".lock", ".toml", ".yml", ".yaml")


@dataclass(frozen=True)
class ExtrasAndGroups:
    """The extras, and the groups beside the default ones, that are to be installed."""

    extras: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()

    @staticmethod
    def of(extras: Iterable[str], groups: Iterable[str]) -> "ExtrasAndGroups":
        return ExtrasAndGroups(
            *(frozenset(map(canonicalize_name, names)) for names in (extras, groups))
        )

    def __bool__(self) -> bool:
        return bool(self.extras or self.groups)

    def __or__(self, other: "ExtrasAndGroups") -> "ExtrasAndGroups":
        return ExtrasAndGroups(self.extras | other.extras, self.groups | other.groups)

    def __and__(self, other: "ExtrasAndGroups") -> "ExtrasAndGroups":
        return ExtrasAndGroups(self.extras & other.extras, self.groups & other.groups)

    def __str__(self) -> str:
        names = [*sorted(self.extras), *(_GROUP + name for name in sorted(self.groups))]
        return f"[{','.join(names)}]" if names else ""

    def not_in(self, offered: "ExtrasAndGroups") -> list[tuple[str, str, frozenset[str]]]:
        """Returns ("extra" or "group", the name, the valid names) for each name not offered."""
        kinds = (("extra", self.extras, offered.extras), ("group", self.groups, offered.groups))
        return [(kind, name, valid) for kind, own, valid in kinds for name in sorted(own - valid)]


@dataclass(frozen=True)
class ProjectFile:
    """A file that describes an environment. `path` is its place in the working tree."""

    label: str  # the reference without its choice
    path: Path
    revision: Revision | None
    choice: ExtrasAndGroups


def parse(reference: str) -> ProjectFile | None:
    """Returns the file that a reference names, or None if that is an interpreter or a mere name."""
    label, choice = reference, ExtrasAndGroups()
    if not _exists(reference) and (match := _CHOICE.fullmatch(reference)):
        names = [name.strip() for name in match[2].split(",") if name.strip()]
        groups = [name.removeprefix(_GROUP) for name in names if name.startswith(_GROUP)]
        label = match[1]
        choice = ExtrasAndGroups.of((name for name in names if not name.startswith(_GROUP)), groups)
    if not _exists(label) and (match := _REVISION.fullmatch(label)):
        try:
            return ProjectFile(label, *_at_revision(match[1], match[2]), choice)
        except BadInput as error:
            raise BadInput(f"{label}: {error}") from None
    path = Path(os.path.expanduser(label))
    is_text = path.suffix in _TEXT_SUFFIXES
    if not ("/" in label or is_text or os.path.isfile(path)):
        return None
    if not os.path.exists(path):
        raise BadInput(f"{label}: no such requirements file, lock file or interpreter")
    if path.is_dir():
        raise BadInput(f"{label}: is a folder; name its lock or requirements file, or a bin/python")
    # Not by the execute bit alone, which every file has on some mounts.
    if os.access(path, os.X_OK) and not is_text:
        return None
    return ProjectFile(label, _absolute(path), None, choice)


def _exists(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))


def _absolute(path: Path) -> Path:
    """Resolves links in a path's folders only, so a linked file stays in the linking project."""
    return Path(os.path.realpath(path.parent), path.name)


def _at_revision(name: str, text: str) -> tuple[Path, Revision]:
    """Finds the file from the top of the repository, as git does, or from the working folder."""
    if not (name and text):
        raise BadInput("write a revision and a file, such as main:uv.lock")
    from_here = _absolute(Path(os.path.expanduser(text)))
    start = from_here.parent if os.path.isabs(os.path.expanduser(text)) else Path.cwd()
    revision = Revision.named(name, next(p for p in (start, *start.parents) if p.is_dir()))
    places = [from_here]
    if not text.startswith(("./", "../", "~")):
        places.insert(0, _absolute(revision.root / text))
    inside = [place for place in dict.fromkeys(places) if place.is_relative_to(revision.root)]
    found = [place for place in inside if revision.read(place) is not None]
    if not found:
        raise BadInput(f'the revision "{name}" has no file {text}')
    if len(found) > 1:
        raise BadInput(
            f"the top of the repository and this folder both have {text}; "
            f"write {name}:./{text} or {name}:{os.path.relpath(found[0])}"
        )
    return found[0], revision
