"""Picks the reader for a project's file, and makes a stack of what it reads."""

import threading
from pathlib import Path

from pydantic import ValidationError

from replicheck.catalog.catalog import Catalog
from replicheck.model.expectation import DeviceKind
from replicheck.model.lock import Lock, Project
from replicheck.model.stack import Stack
from replicheck.provision import credentials, locking, prefix
from replicheck.provision.projects import pyproject, solving
from replicheck.provision.projects.conda_environment import CondaEnvironment
from replicheck.provision.projects.poetry_lock import PoetryLock
from replicheck.provision.projects.pylock import PylockFile
from replicheck.provision.projects.pyproject import Pyproject, read_toml, table
from replicheck.provision.projects.pythons import Pythons
from replicheck.provision.projects.reader import EnvironmentReader, ReaderContext, folders_upwards
from replicheck.provision.projects.reference import ExtrasAndGroups, ProjectFile
from replicheck.provision.projects.requirements import Requirements
from replicheck.provision.projects.snapshot import snapshot
from replicheck.provision.projects.unlocked_project import UnlockedProject
from replicheck.provision.projects.uv_lock import UvLock
from replicheck.support.errors import BadInput, MachineError, unknown_name
from replicheck.support.paths import display_path
from replicheck.support.tomlfile import first_problem

_OTHER_TOOLS = ("Pipfile", "Pipfile.lock", "pdm.lock", "pixi.lock", "pixi.toml", "conda-lock.yml")


def read_stack(
    file: ProjectFile,
    optional: ExtrasAndGroups,
    python: str | None,
    device_kind: DeviceKind,
    catalog: Catalog,
    stop: threading.Event,
) -> tuple[Stack, ExtrasAndGroups]:
    """Returns the file's stack, and all the extras and groups that the file offers.

    The extras and groups that its reference names must exist. The `optional` ones are installed if
    they do.
    """
    with snapshot(file.revision) as files:
        try:
            context = ReaderContext(files, Pythons(catalog, stop), python, device_kind, stop)
            reader = _reader(file.path, context)
            return _stack(file, reader, optional), reader.offered
        except ValidationError as error:
            raise BadInput(f"{file.label}: {credentials.hidden(first_problem(error))}") from None
        except (BadInput, MachineError, OSError) as error:
            problem = credentials.hidden(files.without_folder(str(error)))
            is_input = isinstance(error, BadInput | locking.Unsolvable)
            message = f"{file.label}: {problem.removeprefix(f'{file.path}: ')}"
            raise (BadInput if is_input else MachineError)(message) from None


def _stack(file: ProjectFile, reader: EnvironmentReader, optional: ExtrasAndGroups) -> Stack:
    for kind, name, valid in file.choice.not_in(reader.offered):
        raise BadInput(unknown_name(kind, name, valid))
    choice = file.choice | (optional & reader.offered)
    notes = [
        f'has no {kind} "{name}", and is installed without it'
        for kind, name, _ in optional.not_in(reader.offered)
    ]
    found = reader.read(choice)

    def stack() -> Stack:
        lock = _plain_if_possible(found.lock(reader.settings), reader)
        return Stack(
            f"{reader.kind}-{lock.digest[:8]}",
            f"{file.label}{choice}",
            packages=lock.packages,
            lock=lock,
            python_flag=reader.context.python,
            notes=(*notes, *reader.notes, *found.notes),
        )

    if isinstance(reader, PoetryLock | PylockFile | UvLock) and prefix.needs_building(stack()):
        solving.add_sizes(found, reader.context.stop)
    return stack()


def _plain_if_possible(lock: Lock, reader: EnvironmentReader) -> Lock:
    """Drops the project's settings from the lock of a requirements file that needs none.

    That is one with only wheels from the default index. Its lock then has the same digest as a
    stack.toml with those releases.
    """
    is_wheel = (name.endswith(".whl") and not r.source for r in lock.pypi for name in r.files)
    if reader.kind == Requirements.kind and lock.project == Project() and all(is_wheel):
        return lock.model_copy(update={"project": None})
    return lock


def _reader(path: Path, context: ReaderContext) -> EnvironmentReader:
    name = path.name
    if name in _OTHER_TOOLS:
        raise BadInput(
            "is not a format that replicheck reads; export a pylock.toml or a requirements file"
        )
    if name == pyproject.NAME:
        return _of_project(path, context)
    if path.suffix in (".yml", ".yaml"):
        return CondaEnvironment(path, context)
    if path.suffix == ".toml":
        return PylockFile(path, context)
    if name.endswith("uv.lock"):
        return UvLock(path, context)
    if name.endswith("poetry.lock"):
        return PoetryLock(path, context)
    return Requirements(path, context)


def _of_project(path: Path, context: ReaderContext) -> EnvironmentReader:
    """Returns the reader for a pyproject.toml: that of its lock file, if it has one."""
    files = context.files
    files.add_file(path)
    project = Pyproject.of(files.copy_of(path.parent))
    is_poetry = bool(
        project.poetry.keys() & {"dependencies", "group", "dev-dependencies", "source"}
    )
    names = ("poetry.lock", "uv.lock") if is_poetry else ("uv.lock", "poetry.lock")
    reader: EnvironmentReader | None = None
    for name in (*names, "pylock.toml"):
        if not reader and files.add_file(path.with_name(name)):
            reader = _reader(path.with_name(name), context)
    for folder in list(folders_upwards(path.parent))[1:]:
        lock = None if reader else files.add_file(folder / "uv.lock")
        if lock and project.name in table(read_toml(lock), "manifest").get("members", ()):
            reader = UvLock(folder / "uv.lock", context, member=project.name)
    if reader:
        reader.notes.append(f"its versions are those of {display_path(reader.path)}")
        return reader
    return PoetryLock(path, context) if is_poetry else UnlockedProject(path, context)
