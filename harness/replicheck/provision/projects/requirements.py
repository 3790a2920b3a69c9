"""Reads a requirements file, by solving it with uv.

uv parses it. This module only finds what it refers to, so that the snapshot has those files too.
"""

import os
import re
from pathlib import Path

from packaging.utils import canonicalize_name

from replicheck.provision import credentials, locking
from replicheck.provision.projects import pyproject, recent_solves, solving
from replicheck.provision.projects.contents import LockBuilder, local_path, source_of
from replicheck.provision.projects.pyproject import is_local, read_text
from replicheck.provision.projects.reader import EnvironmentReader, ReaderContext, folders_upwards
from replicheck.provision.projects.reference import ExtrasAndGroups
from replicheck.provision.projects.snapshot import write
from replicheck.support.errors import BadInput
from replicheck.support.paths import display_path

_COMMENT = re.compile(r"(^|\s)#.*")
_OPTION = re.compile(
    r"(-[rcif]|--(?:requirement|constraint|index-url|extra-index-url|find-links))[\s=]*(.+)"
)
_EDITABLE = re.compile(r"(?:-e|--editable)[\s=]*")
_NAME = r"[A-Za-z0-9][\w.-]*"
_PLACE = re.compile(rf"({_NAME}\s*(?:\[[^\]]*\])?\s*@\s*)?([^\[;#]+?)(\s*(?:[\[;#]|\s--).*)?")
_FETCHED = re.compile(r"^-[rc-]\S* https?:", re.MULTILINE)  # an included file that may change
_LOOKS_LOCAL = re.compile(r"[.~/]|file:|[\w.-]+/|\S+\.(whl|zip|tar\.gz)$")


class Requirements(EnvironmentReader):
    kind = "requirements"

    def __init__(self, path: Path, context: ReaderContext) -> None:
        super().__init__(path, context)
        self._hashes: dict[str, set[str]] = {}
        self._seen: set[Path] = set()
        # Where pip would run. The first of them that has a path is taken for it.
        self.starts = [Path.cwd(), *folders_upwards(path.parent)]

    def read(self, choice: ExtrasAndGroups) -> LockBuilder:
        self.follow(self.path, read_text(self.copy))
        conda = self.interpreter(self.python_versions()[0])
        found = LockBuilder(conda, self.files, self.sources)
        copies = (read_text(self.files.copy_of(file)) for file in sorted(self._seen))
        texts = list(map(self.files.without_folder, copies))
        if self.sources or any(map(_FETCHED.search, texts)):
            return self.solve(found, self.copy)
        self.settings = self.settings.model_copy(update={"indexes": ()})
        recent_solves.fill(found, [str(self.path), *texts], lambda: self.solve(found, self.copy))
        return found

    def solve(self, found: LockBuilder, file: Path) -> LockBuilder:
        """Solves a file that `follow` has written, and adds its packages to `found`."""
        self.settings = self.settings.model_copy(update={"indexes": tuple(self.sources)})
        with locking.workbench(found.conda, self.context.stop) as bench:
            kept = solving.beside_conda(bench, ["-r", file])
            try:
                solving.solve(found, bench, [file, *kept], self.sources)
            except locking.Unsolvable as error:
                raise BadInput(
                    f"cannot be resolved for Python {found.target.minor}: {error}"
                ) from None
        self._keep_to_hashes(found)
        return found

    def _keep_to_hashes(self, found: LockBuilder) -> None:
        for name, allowed in self._hashes.items():
            if release := found.pypi.get(name):
                files = {
                    file: digest for file, digest in release.files.items() if digest in allowed
                }
                if not files:
                    raise BadInput(
                        f"no file of {name} {release.version} for this machine has one of its "
                        f"hashes: {', '.join(f'{f} has {d}' for f, d in release.files.items())}"
                    )
                found.pypi[name] = release.model_copy(update={"files": files})

    def follow(self, original: Path, text: str) -> Path:
        """Copies a requirements file and what it names into the snapshot. Returns the copy."""
        self._seen.add(original)
        lines, pending = [], []
        for line in text.splitlines():
            pending.append(_COMMENT.sub("", line).strip())
            if not pending[-1].endswith("\\"):
                joined = " ".join(part.removesuffix("\\") for part in pending).strip()
                lines += [self._line(joined, original), *[""] * (len(pending) - 1)]
                pending = []
        lines.append(self._line(" ".join(part.removesuffix("\\") for part in pending), original))
        write(self.files.copy_of(original), "\n".join(lines).encode())
        return self.files.copy_of(original)

    def _line(self, line: str, file: Path) -> str:
        line = re.sub(r"\$\{([A-Z0-9_]+)\}", _variable, line)
        credentials.learn(line)
        if option := _OPTION.fullmatch(line):
            return f"{option[1]} {self._option(option[1], _unquoted(option[2]), file)}"
        if (name := re.match(_NAME, line)) and (hashes := re.findall(r"sha256:(\w{64})", line)):
            self._hashes.setdefault(canonicalize_name(name[0]), set()).update(
                map(str.lower, hashes)
            )
        editable = _EDITABLE.match(line)
        rest = _unquoted(line[editable.end() :]) if editable else line
        place = _PLACE.fullmatch(rest)
        if not place or not is_local(place[2]) or not (editable or _LOOKS_LOCAL.match(place[2])):
            return rest  # uv installs a repository only as a copy
        url = self._add_path(place[2]).as_uri()
        return f"{'-e ' if editable else ''}{place[1] or ''}{url}{place[3] or ''}"

    def _option(self, option: str, value: str, file: Path) -> str:
        """Handles an option that names an included file or an index. Returns its value for uv."""
        if option in ("-r", "-c", "--requirement", "--constraint"):
            if not is_local(value):
                return value
            included = Path(os.path.normpath(local_path(os.path.expanduser(value), file.parent)))
            if included not in self._seen:
                if not (copy := self.files.add_file(included)):
                    raise BadInput(f"cannot be resolved: {display_path(included)} is missing")
                self.follow(included, read_text(copy))
            return self.files.copy_of(included).as_uri()
        url = value
        if is_local(value):
            places = [local_path(value, start) for start in (file.parent, *self.starts)]
            place = Path(os.path.normpath(next((p for p in places if p.exists()), places[0])))
            self.files.add_folder(place)
            url, value = place.as_uri(), self.files.copy_of(place).as_uri()
        kind = "links" if option in ("-f", "--find-links") else "index"
        is_default = option in ("-i", "--index-url")
        source = source_of(url, kind=kind, is_default=is_default or None)
        if source:
            self.sources.append(source)
        elif is_default:  # the public index, for which the user may have a mirror
            return os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL") or value
        return value

    def _add_path(self, text: str) -> Path:
        """Copies the package or the wheel at a path, and returns the copy."""
        for start in self.starts:
            place = Path(os.path.realpath(local_path(os.path.expanduser(text), start)))
            if copy := self.files.add_file(place, or_working_tree=True):
                return copy
            if any(
                self.files.add_file(place / n, or_working_tree=True)
                for n in (pyproject.NAME, "setup.py")
            ):
                self.files.add_package(place)
                pyproject.make_readable(self.files.copy_of(place), self.files)
                self._inspect(place)
                return self.files.copy_of(place)
        raise BadInput(f"cannot be resolved: {text} is no wheel, and no folder with a package")

    def _inspect(self, place: Path) -> None:
        """Reads a local package's `requires-python`, and copies the folders that it depends on."""
        copy = self.files.copy_of(place)
        self.require_python(pyproject.Pyproject.of(copy).project.get("requires-python"))
        for folder in pyproject.path_dependencies(copy, self.files):
            self.files.add_package(folder)


def _unquoted(text: str) -> str:
    return re.sub(r"""^(["'])(.*?)\1""", r"\2", text)


def _variable(match: re.Match[str]) -> str:
    """Fills in `${NAME}`, as pip and uv do. It is how such a file gets a token."""
    if match[1] == "PROJECT_ROOT":
        return os.environ.get(match[1], os.getcwd())
    return os.environ.get(match[1], match[0])
