"""Reads a pylock.toml, with the `packaging` library."""

from pathlib import Path

from packaging.pylock import Pylock, PylockSelectError, PylockValidationError

from replicheck.provision.projects.contents import LockBuilder, PylockEntry
from replicheck.provision.projects.pyproject import NAME, Pyproject, read_toml
from replicheck.provision.projects.pythons import Target
from replicheck.provision.projects.reader import LockReader, ReaderContext
from replicheck.provision.projects.reference import ExtrasAndGroups
from replicheck.support.errors import BadInput


class PylockFile(LockReader):
    kind = "pylock"

    def __init__(self, path: Path, context: ReaderContext) -> None:
        super().__init__(path, context)
        self._document = read_toml(self.copy)
        try:
            self._lock = Pylock.from_dict(self._document)
        except PylockValidationError as error:
            raise BadInput(f"is not a valid pylock.toml: {error}") from None
        groups = [*(self._lock.dependency_groups or ()), *(self._lock.default_groups or ())]
        self.offered = ExtrasAndGroups.of(self._lock.extras or (), groups)
        self.require_python(self._lock.requires_python)
        if self.files.add_file(path.with_name(NAME)):  # for the names and logins of its indexes
            self.read_uv_settings(Pyproject.of(self.copy.parent))

    def python_versions(self) -> list[str]:
        """Returns the allowed Pythons that the lock has files for. Most locks are for only one."""
        versions = super().python_versions()
        return [version for version in versions if self._fits(version)] or versions

    def _fits(self, version: str) -> bool:
        patches = list(self.requires_python.filter(f"{version}.{patch}" for patch in range(40)))
        try:
            self.select(ExtrasAndGroups(), Target(patches[-1] if patches else version))
        except BadInput:
            return False
        return True

    def select(self, choice: ExtrasAndGroups, target: Target) -> list[PylockEntry]:
        selection = self._lock.select(
            environment=target.markers,
            tags=target.tags,
            extras=choice.extras,
            dependency_groups={*choice.groups, *(self._lock.default_groups or ())},
        )
        try:
            chosen = {id(package) for package, _ in selection}
        except PylockSelectError as error:
            raise BadInput(f"does not fit Python {target.minor} on this machine: {error}") from None
        pairs = zip(self._lock.packages, self._document["packages"], strict=True)
        return [entry for package, entry in pairs if id(package) in chosen]

    def read(self, choice: ExtrasAndGroups) -> LockBuilder:
        found = super().read(choice)
        found.set_root(self.path.parent)  # PDM and Poetry leave it out of the file
        return found
