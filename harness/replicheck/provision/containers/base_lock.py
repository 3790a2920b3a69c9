"""Reads and renews the lock of the default base, which is in docker/base/."""

import threading
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from replicheck.model.lock import Lock, write_lock
from replicheck.model.stack import Platform, host_platform
from replicheck.provision import locking
from replicheck.support import digests, paths, tomlfile
from replicheck.support.errors import BadInput, MachineError

FOLDER = paths.BUILT_IN / "docker/base"


class _PackagesFile(tomlfile.Table):
    """The content of docker/base/packages.toml."""

    platforms: tuple[Platform, ...]
    glibc: str
    conda: tuple[str, ...]

    def specs(self, platform: str) -> list[str]:
        return [f"sysroot_{platform}={self.glibc}", *self.conda]


def _packages_file() -> _PackagesFile:
    return tomlfile.read(FOLDER / "packages.toml", _PackagesFile)


def _path(platform: str) -> Path:
    return FOLDER / f"{platform}.lock.json"


def is_for_this_host() -> bool:
    return host_platform() in _packages_file().platforms


def read() -> Lock:
    """Returns the base's lock for this host. Raises MachineError if it has no usable one."""
    wanted, platform = _packages_file(), host_platform()
    try:
        lock = Lock.model_validate_json(_path(platform).read_bytes())
        if lock.inputs == digests.of_data(wanted.specs(platform)):
            return lock
        problem = "is older than packages.toml"
    except (OSError, ValidationError):
        problem = "is missing or damaged"
    raise MachineError(f"{_path(platform)} {problem}; run `replicheck stacks lock --base`")


def renew(stop: threading.Event) -> Iterator[Path]:
    """Solves the base's packages again for each platform, and yields each lock that it writes."""
    if FOLDER.is_relative_to(paths.PACKAGE):
        raise BadInput(
            "--base: the base is a part of the installed package, which is never written to; "
            "use a checkout of replicheck, or name a base of your own with --base-image"
        )
    wanted = _packages_file()
    for platform in wanted.platforms:
        specs = wanted.specs(platform)
        files = locking.solve_conda(specs, platform, stop)
        packages = {file.name: file.version for file in files}
        inputs = digests.of_data(specs)
        lock = Lock(format=1, inputs=inputs, packages=packages, conda=files, pypi=())
        write_lock(_path(platform), lock)
        yield _path(platform)
