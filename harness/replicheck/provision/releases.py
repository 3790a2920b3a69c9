"""Lists the releases of a package, from the index that uv installs from."""

import os

import pypi_simple
import requests
from packaging.version import InvalidVersion, Version

from replicheck.provision import credentials
from replicheck.support.errors import BadInput, MachineError


def index_client() -> pypi_simple.PyPISimple:
    """Opens the index that uv's variables name, or else the default one."""
    index = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
    return pypi_simple.PyPISimple(index or pypi_simple.PYPI_SIMPLE_ENDPOINT)


def _fetch_releases(package: str) -> dict[Version, bool]:
    """Returns each release, and whether all its files were yanked."""
    try:
        with index_client() as client:
            files = client.get_project_page(package, timeout=60).packages
    except pypi_simple.NoSuchProjectError:
        raise BadInput(f'--package: the index has no package "{package}"') from None
    except (requests.RequestException, ValueError) as error:
        reason = credentials.hidden(str(error))
        raise MachineError(f"the releases of {package} could not be listed: {reason}") from None
    yanked: dict[Version, bool] = {}
    for file in files:
        try:
            version = Version(file.version or "")
        except InvalidVersion:
            continue
        yanked[version] = yanked.get(version, True) and file.is_yanked
    return yanked


def stable(package: str) -> list[str]:
    """Returns the releases that are neither yanked nor pre-releases, oldest first."""
    try:
        yanked = _fetch_releases(package)
    except BadInput:  # the user did not name this package
        yanked = {}
    found = [str(v) for v in sorted(yanked) if not yanked[v] and not v.is_prerelease]
    if not found:
        raise MachineError(f"the index has no stable release of {package}")
    return found


def newest(package: str) -> str:
    """Returns the newest release that is neither yanked nor a pre-release."""
    return stable(package)[-1]


def releases(package: str, first: Version, last: Version) -> dict[str, bool]:
    """Returns each release from `first` to `last`, oldest first, and whether it was yanked.

    A pre-release counts only as one of the two ends.
    """
    yanked = _fetch_releases(package)
    for flag, end in (("--from", first), ("--to", last)):
        if end not in yanked:
            older = max((v for v in yanked if v < end and not v.is_prerelease), default=None)
            hint = f"; the one before it is {older}" if older else ""
            raise BadInput(f"{flag}: {package} has no release {end}{hint}")
    return {
        str(version): yanked[version]
        for version in sorted(yanked)
        if version in (first, last) or (first < version < last and not version.is_prerelease)
    }
