"""Reads a standard pyproject.toml that has no lock, by solving it with uv."""

from pathlib import Path

from replicheck.provision import locking
from replicheck.provision.projects import pyproject, solving
from replicheck.provision.projects.contents import LockBuilder
from replicheck.provision.projects.pyproject import Pyproject
from replicheck.provision.projects.reader import EnvironmentReader, ReaderContext
from replicheck.provision.projects.reference import ExtrasAndGroups
from replicheck.support.errors import BadInput


class UnlockedProject(EnvironmentReader):
    kind = "pyproject"

    def __init__(self, path: Path, context: ReaderContext) -> None:
        super().__init__(path, context)
        self.files.add_package(path.parent)
        for folder in pyproject.path_dependencies(self.copy.parent, self.files):
            self.files.add_package(folder)
        pyproject.make_readable(self.copy.parent, self.files)
        self._project = project = Pyproject.of(self.copy.parent)
        self._has_package = bool(project.project) or project.is_package
        if not (self._has_package or project.offered):
            raise BadInput("it declares no project and no dependencies; name the file that does")
        self.offered = project.offered
        self.require_python(project.project.get("requires-python"))
        self.read_uv_settings(project)

    def read(self, choice: ExtrasAndGroups) -> LockBuilder:
        conda = self.interpreter(self.python_versions()[0])
        found = LockBuilder(conda, self.files, self.sources)
        uv, offered = self._project.uv, self._project.offered.groups
        defaults = uv.get("default-groups", ["dev"])
        groups = choice.groups | (
            offered if defaults == "all" else offered & ExtrasAndGroups.of((), defaults).groups
        )
        with locking.workbench(conda, self.context.stop) as bench:
            arguments: list[str | Path] = ["--directory", self.copy.parent]
            if self._has_package:
                arguments += [self.copy, *(f"--extra={name}" for name in sorted(choice.extras))]
            arguments += [f"--group={name}" for name in sorted(groups)]
            if not (self._has_package or groups):
                raise BadInput(f"it has only groups; choose one, as in [group:{min(offered)}]")
            solving.solve(found, bench, arguments, self.sources)
        found.set_root(self.path.parent)
        return found
