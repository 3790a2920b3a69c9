"""Builds a project's own packages from the working tree, without writing to it.

They are not part of the stack, which other revisions and other checkouts share. They go into a
folder of their own, which a cell's Python takes as its user site. The build runs on a copy; an
editable package is then pointed at the working tree, so that a cell runs the user's files.
"""

import contextlib
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from replicheck.model.lock import Lock, OwnPackage
from replicheck.model.stack import Stack
from replicheck.model.versions import package_name
from replicheck.model.workload import Workload
from replicheck.provision import installers, prefix, sources
from replicheck.provision.projects import git, pyproject
from replicheck.provision.projects.snapshot import Snapshot, fingerprint, snapshot
from replicheck.support import digests, paths
from replicheck.support.cancellation import file_lock
from replicheck.support.errors import BadInput, MachineError

_HOOKS = Path(__file__).with_name("import_hooks.py")
_SITE = "lib/python*/site-packages"
_POETRY_BUILD = {"requires": ["poetry-core"], "build-backend": "poetry.core.masonry.api"}


@dataclass(frozen=True)
class OwnBuild:
    """The built own packages of one stack."""

    folder: Path
    lock: Lock
    tree: str  # a digest of the files that they were built from
    built: str  # a digest of what the build gave
    are_required: bool  # by one of the stack's other packages

    @property
    def roots(self) -> list[Path]:
        """The user's folders from which these packages may import."""
        found = {git.root_of(Path(own.folder)) or Path(own.folder) for own in self.lock.own}
        return sorted(path for path in found if found.isdisjoint(path.parents))

    def underlies(self, workload: Workload) -> bool:
        """Whether the workload's framework is one of these packages, or may import one."""
        needed = {*workload.requires, *(workload.framework.packages if workload.framework else ())}
        return self.are_required or any(package_name(own.name) in needed for own in self.lock.own)

    def is_for(self, workload: Workload) -> bool:
        """Whether the workload gets these packages. A built-in case does only for its framework."""
        return self.underlies(workload) or not workload.folder.is_relative_to(
            paths.BUILT_IN / "cases"
        )


def builds() -> Path:
    """Returns the folder that holds all builds of own packages."""
    return paths.cache() / "own"


@contextlib.contextmanager
def use_own_build(stack: Stack, stop: threading.Event) -> Iterator[OwnBuild]:
    """Yields the stack's own packages, and builds them first if the working tree has changed."""
    lock = stack.lock
    assert lock
    with prefix.use_prefix(stack, stop) as built, contextlib.ExitStack() as held:
        try:
            roots = {git.root_of(Path(own.folder)) or Path(own.folder) for own in lock.own}
            tree = digests.of_data(sorted(map(fingerprint, roots)))
            code = [digests.of_file(str(file)) for file in (__file__, _HOOKS)]
            slot = digests.of_data([built.name, code, [own.model_dump() for own in lock.own]])[:16]
            folder = builds() / f"own-{slot}-{tree[:16]}"
            held.enter_context(prefix.in_use(folder, stop=stop))
            with file_lock(prefix.lock_file(f"own-{slot}.build"), stop):
                if not _is_intact(folder):
                    _build(lock, built / "bin/python", folder, stop)
                    remove_unused(f"own-{slot}-*")
        except (OSError, BadInput, MachineError) as error:
            raise MachineError(f"stack {stack.name} could not be built: {error}") from None
        yield OwnBuild(folder, lock, tree, _digest(folder), _are_required(lock, built))


def remove_unused(pattern: str = "*") -> None:
    """Removes the builds that match the pattern, unless a live run uses them."""
    for folder in builds().glob(pattern):
        owner = folder.with_name(folder.name.split(prefix.DRAFT)[0])
        with contextlib.suppress(BlockingIOError), prefix.in_use(owner, alone=True):
            shutil.rmtree(folder, ignore_errors=True)


def _digest(folder: Path) -> str:
    return digests.of_data([digests.of_folder(folder / part) for part in ("lib", "generated")])


def _is_intact(folder: Path) -> bool:
    return (folder / "digest").is_file() and (folder / "digest").read_text() == _digest(folder)


def _are_required(lock: Lock, built: Path) -> bool:
    names = {package_name(own.name) for own in lock.own}
    for distribution in metadata.distributions(path=[str(site) for site in built.glob(_SITE)]):
        for requirement in distribution.requires or ():
            if package_name(re.split(r"[^\w.-]", requirement)[0]) in names:
                return True
    return False


def _build(lock: Lock, python: Path, folder: Path, stop: threading.Event) -> None:
    assert lock.project
    builds().mkdir(parents=True, exist_ok=True)
    with (
        prefix.in_use(installers.downloads()),
        snapshot(None) as files,
        tempfile.TemporaryDirectory(dir=builds(), prefix=folder.name + prefix.DRAFT) as scratch,
    ):
        draft = Path(scratch, "own")
        for own in lock.own:
            _prepare(own, files)
        before = _modules(files.folder)
        for own in lock.own:
            copy = files.copy_of(Path(own.folder))
            arguments: list[str | Path] = ["pip", "install", "--python", python, "--prefix", draft]
            arguments += ["--no-deps", "--directory", copy, *(["-e"] if own.editable else []), copy]
            try:
                variables = sources.index_variables(lock.project.indexes)
                installers.uv(f"building {own.name}", arguments, stop, variables)
            except installers.CallFailed as error:
                raise MachineError(files.without_folder(str(error))) from None
        generated = [
            path for path, stamp in _modules(files.folder).items() if before.get(path) != stamp
        ]
        _point_at_working_tree(draft, files, generated, python)
        _add_hooks(draft, lock)
        (draft / "digest").write_text(_digest(draft))
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)


def _prepare(own: OwnPackage, files: Snapshot) -> None:
    folder, copy = Path(own.folder), files.copy_of(Path(own.folder))
    if not folder.is_dir():
        raise MachineError(f"{own.name} was in {folder}, which is gone")
    files.add_package(folder)
    pyproject.make_readable(copy, files)
    project = pyproject.Pyproject.of(copy)
    # Poetry installs a project itself, so that many name no backend, or one that is long gone.
    backend = pyproject.table(project.document, "build-system").get("build-backend")
    if project.is_built_by_poetry and backend in (None, "poetry.masonry.api"):
        pyproject.write_toml(
            copy / pyproject.NAME, project.document | {"build-system": _POETRY_BUILD}
        )


def _modules(folder: Path) -> dict[Path, int]:
    """Returns the modules and libraries below a folder, and when each was changed."""
    found = {}
    for parent, children, names in os.walk(folder):
        children[:] = [name for name in children if name not in (".git", "build", "target")]
        for name in names:
            if re.search(r"\.(py|so|dylib)$|\.so\.\d", name):
                found[Path(parent, name)] = os.lstat(f"{parent}/{name}").st_ctime_ns
    return found


def _point_at_working_tree(
    draft: Path, files: Snapshot, generated: list[Path], python: Path
) -> None:
    """Makes the installed packages import from the working tree, and not from its copy.

    It also keeps the modules that the build generated in the copy, such as `_version.py`.
    """
    (site,) = {path.resolve() for path in draft.glob(_SITE)}
    for path in site.glob("*.dist-info/*"):
        if path.name in ("uv_cache.json", "uv_build.json"):  # they date the build
            path.unlink()
        elif path.name == "RECORD":  # the hashes are about to change
            rows = path.read_text(encoding="utf-8").splitlines()
            names = (row.rsplit(",", 2)[0] for row in rows if "/uv_" not in row)
            path.write_text("".join(f"{name},,\n" for name in names), encoding="utf-8")
    scripts = list(draft.glob("bin/*"))
    for path in (
        *site.glob("*.pth"),
        *site.glob("*.py"),
        *site.glob("*/direct_url.json"),
        *scripts,
    ):
        content = path.read_bytes()
        changed = content.replace(os.fsencode(files.folder), b"")
        if path in scripts:  # a container has its Python elsewhere
            changed = changed.replace(b"#!" + os.fsencode(python), b"#!/usr/bin/env python", 1)
            changed = changed.replace(b"'" + os.fsencode(python) + b"'", b"python", 1)
        if changed != content:
            mode = path.stat().st_mode
            path.unlink()  # it is a hard link into uv's cache
            path.write_bytes(changed)
            path.chmod(mode)
    for path in generated:
        if digests.of_file(str(path)) == digests.of_file(str(files.original(path))):
            continue
        kept = draft / "generated" / path.relative_to(files.folder)
        kept.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, kept)


def _add_hooks(draft: Path, lock: Lock) -> None:
    """Installs import_hooks.py as `usercustomize`, which Python imports after all .pth files."""
    calls = ["find_generated_modules()"]
    if {own.name for own in lock.own}.isdisjoint(package_name(file.name) for file in lock.conda):
        calls.append("search_working_tree_last()")  # or conda's release would take its place
    text = "\n".join([_HOOKS.read_text(encoding="utf-8"), *calls, ""])
    (next(draft.glob(_SITE)) / "usercustomize.py").write_text(text, encoding="utf-8")
