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
from replicheck.provision.projects.reader import Reader, Reading, folders_upwards
from replicheck.provision.projects.reference import Choice, ProjectFile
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
    wished: Choice,
    python: str | None,
    device_kind: DeviceKind,
    catalog: Catalog,
    stop: threading.Event,
) -> tuple[Stack, Choice]:
    """Returns the file's stack, and all the extras and groups that the file offers.

    It must have those that its reference names. Of the `wished` ones, it gets those that it has.
    """
    with snapshot(file.revision) as files:
        try:
            reading = Reading(files, Pythons(catalog, stop), python, device_kind, stop)
            reader = _reader(file.path, reading)
            return _stack(file, reader, wished), reader.offered
        except ValidationError as error:
            raise BadInput(f"{file.label}: {credentials.hidden(first_problem(error))}") from None
        except (BadInput, MachineError, OSError) as error:
            problem = credentials.hidden(files.without_folder(str(error)))
            is_input = isinstance(error, BadInput | locking.Unsolvable)
            message = f"{file.label}: {problem.removeprefix(f'{file.path}: ')}"
            raise (BadInput if is_input else MachineError)(message) from None


def _stack(file: ProjectFile, reader: Reader, wished: Choice) -> Stack:
    for kind, name, valid in file.choice.not_in(reader.offered):
        raise BadInput(unknown_name(kind, name, valid))
    choice = file.choice | (wished & reader.offered)
    notes = [
        f'has no {kind} "{name}", and is installed without it'
        for kind, name, _ in wished.not_in(reader.offered)
    ]
    found = reader.read(choice)

    def stack() -> Stack:
        lock = _plain_if_possible(found.lock(reader.settings), reader)
        return Stack(
            f"{reader.kind}-{lock.digest[:8]}",
            f"{file.label}{choice}",
            packages=lock.packages,
            lock=lock,
            python_flag=reader.reading.python,
            notes=(*notes, *reader.notes, *found.notes),
        )

    if isinstance(reader, PoetryLock | PylockFile | UvLock) and prefix.needs_building(stack()):
        solving.add_sizes(found, reader.reading.stop)
    return stack()


def _plain_if_possible(lock: Lock, reader: Reader) -> Lock:
    """A requirements file of wheels from the index needs nothing that a built-in lock lacks.

    So it has the same digest as a stack.toml with those releases.
    """
    is_wheel = (name.endswith(".whl") and not r.source for r in lock.pypi for name in r.files)
    if reader.kind == Requirements.kind and lock.project == Project() and all(is_wheel):
        return lock.model_copy(update={"project": None})
    return lock


def _reader(path: Path, reading: Reading) -> Reader:
    name = path.name
    if name in _OTHER_TOOLS:
        raise BadInput(
            "is not a format that replicheck reads; export a pylock.toml or a requirements file"
        )
    if name == pyproject.NAME:
        return _of_project(path, reading)
    if path.suffix in (".yml", ".yaml"):
        return CondaEnvironment(path, reading)
    if path.suffix == ".toml":
        return PylockFile(path, reading)
    if name.endswith("uv.lock"):
        return UvLock(path, reading)
    if name.endswith("poetry.lock"):
        return PoetryLock(path, reading)
    return Requirements(path, reading)


def _of_project(path: Path, reading: Reading) -> Reader:
    """A pyproject.toml stands for its lock if it has one, as it does for the project's tool."""
    files = reading.files
    files.add_file(path)
    project = Pyproject.of(files.copy_of(path.parent))
    is_poetry = bool(
        project.poetry.keys() & {"dependencies", "group", "dev-dependencies", "source"}
    )
    names = ("poetry.lock", "uv.lock") if is_poetry else ("uv.lock", "poetry.lock")
    reader: Reader | None = None
    for name in (*names, "pylock.toml"):
        if not reader and files.add_file(path.with_name(name)):
            reader = _reader(path.with_name(name), reading)
    for folder in list(folders_upwards(path.parent))[1:]:
        lock = None if reader else files.add_file(folder / "uv.lock")
        if lock and project.name in table(read_toml(lock), "manifest").get("members", ()):
            reader = UvLock(folder / "uv.lock", reading, member=project.name)
    if reader:
        reader.notes.append(f"its versions are those of {display_path(reader.path)}")
        return reader
    return PoetryLock(path, reading) if is_poetry else UnlockedProject(path, reading)
