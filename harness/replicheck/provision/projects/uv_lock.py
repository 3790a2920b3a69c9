"""Reads a uv.lock, through `uv export`."""

from pathlib import Path

from packaging.markers import Marker

from replicheck.provision import installers, locking, sources
from replicheck.provision.projects import pyproject, uv_staleness
from replicheck.provision.projects.contents import LockBuilder, PylockEntry, local_path
from replicheck.provision.projects.pyproject import Pyproject, is_local, read_toml, table
from replicheck.provision.projects.pythons import Target
from replicheck.provision.projects.reader import LockReader, ReaderContext
from replicheck.provision.projects.reference import ExtrasAndGroups
from replicheck.provision.projects.snapshot import write
from replicheck.support.errors import BadInput


class UvLock(LockReader):
    kind = "uv"

    def __init__(self, path: Path, context: ReaderContext, member: str | None = None) -> None:
        """With `member`, it reads only that package of a workspace and its dependencies."""
        super().__init__(path, context)
        self._member = member
        self._exported: list[PylockEntry] | None = None
        self._lock = read_toml(self.copy)
        packages = self._lock.get("package", [])
        is_listed = isinstance(packages, list) and all("name" in table(p) for p in packages)
        if not (is_listed and "version" in self._lock):
            raise BadInput("uv did not write it like this; run `uv lock`")
        write(self.copy.with_name("uv.lock"), pyproject.read_text(self.copy).encode())
        self.files.add_folder(path.parent, pyproject.SETTINGS)
        if not self.files.add_file(path.with_name(pyproject.NAME)):
            raise BadInput(
                f"uv reads it only with the {pyproject.NAME} beside it, which is missing"
            )
        self.files.add_file(path.with_name("uv.toml"))
        pyproject.make_readable(self.copy.parent, self.files)
        root = Pyproject.of(self.copy.parent)
        self.read_uv_settings(root)
        self.require_python(self._lock.get("requires-python"))
        members = self._members()
        for project in [members[member]] if member in members else [root, *members.values()]:
            self.offered |= project.offered
        if problem := uv_staleness.problem(self._lock, root, members):
            self.stale(problem, "uv lock")

    def _members(self) -> dict[str, Pyproject]:
        """Returns the workspace's projects, and copies the local files that the lock names."""
        members, listed = {}, table(self._lock, "manifest").get("members")
        for package in self._lock.get("package", ()):
            source = table(package, "source")
            place = source.get("editable") or source.get("virtual")
            if place and (package["name"] in listed if listed else place == "."):
                self.files.add_file(self.path.parent / place / pyproject.NAME)
                members[package["name"]] = Pyproject.of(
                    self.files.copy_of(self.path.parent / place)
                )
            elif "path" in source:
                self.files.add_file(self.path.parent / source["path"], or_working_tree=True)
            elif is_local(registry := source.get("registry", "none:")):
                self.files.add_folder(local_path(registry, self.path.parent))
        return members

    def select(self, choice: ExtrasAndGroups, target: Target) -> list[PylockEntry]:
        markers = {name: str(value) for name, value in target.markers.items()}
        supported = self._lock.get("supported-markers", ())
        if supported and not any(Marker(text).evaluate(markers) for text in supported):
            raise BadInput(
                f"it is locked for {' or '.join(supported)}, "
                f"and not for Python {target.minor} on this machine"
            )
        if self._exported is None:
            self._exported = self._export(choice)
        return [
            e for e in self._exported if "marker" not in e or Marker(e["marker"]).evaluate(markers)
        ]

    def _export(self, choice: ExtrasAndGroups) -> list[PylockEntry]:
        answer = self.copy.with_name("pylock.exported.toml")
        arguments: list[str | Path] = ["export", "--frozen", "--directory", self.copy.parent]
        arguments += ["--format", "pylock.toml", "--output-file", answer]
        conflicts = [item for items in self._lock.get("conflicts", ()) for item in items]
        if self._member:
            arguments.append(f"--package={self._member}")
        elif not any(item.keys() == {"package"} for item in conflicts):
            arguments.append("--all-packages")
        arguments += [f"--extra={name}" for name in sorted(choice.extras)]
        arguments += [f"--group={name}" for name in sorted(choice.groups)]
        logins = sources.login_variables(self.sources)
        with locking.solver_errors():
            installers.uv("reading uv.lock", arguments, self.context.stop, logins)
        return list(read_toml(answer).get("packages", ()))

    def read(self, choice: ExtrasAndGroups) -> LockBuilder:
        found = super().read(choice)
        if not self._member:
            found.set_root(self.path.parent, needs_backend=True)
        return found
