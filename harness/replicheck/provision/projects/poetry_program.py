"""Asks Poetry about a project: `python poetry_program.py describe|lock|select REQUEST`.

It runs in Poetry's own environment, on a copy of the project, and imports nothing of replicheck.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

from cleo.io.null_io import NullIO
from poetry.core.constraints.version import Version
from poetry.factory import Factory
from poetry.installation.installer import Installer
from poetry.repositories.installed_repository import InstalledRepository
from poetry.repositories.legacy_repository import LegacyRepository
from poetry.repositories.repository_pool import Priority
from poetry.utils.authenticator import Authenticator
from poetry.utils.env import MockEnv

_SOURCE_RELEASES = (".tar.gz", ".zip", ".tar.bz2", ".tgz", ".tar.xz")


class _Recorder:
    """Takes the place of Poetry's executor, and notes what that would install."""

    enabled = True

    def __init__(self) -> None:
        self.packages: list[Any] = []

    def execute(self, operations: list[Any]) -> int:
        due = (op for op in operations if op.job_type == "install" and not op.skipped)
        self.packages = [operation.package for operation in due]
        return 0


def _installer(poetry: Any, environment: Any, executor: Any = None) -> Any:
    return Installer(
        NullIO(),
        environment,
        poetry.package,
        poetry.locker,
        poetry.pool,
        poetry.config,
        installed=InstalledRepository(),
        executor=executor,
    )


def describe(poetry: Any) -> dict[str, Any]:
    package, authenticator = poetry.package, Authenticator(poetry.config)
    versions = (f"3.{minor}.{patch}" for minor in range(6, 30) for patch in range(40))
    sources = []
    for source in poetry.local_config.get("source", ()):
        if "url" in source:
            login = authenticator.get_http_auth(source["name"])
            has_login = login and (login.username or login.password)
            sources.append(
                {
                    "name": source["name"],
                    "url": source["url"],
                    "is_primary": source.get("priority", "primary") == "primary",
                    "login": [login.username or "", login.password or ""] if has_login else None,
                }
            )
    return {
        "extras": list(package.extras),
        "groups": list(package.dependency_group_names(include_optional=True)),
        "pythons": [v for v in versions if package.python_constraint.allows(Version.parse(v))],
        "python_range": str(package.python_constraint),
        "sources": sources,
        "is_fresh": poetry.locker.is_fresh(),
    }


def lock(poetry: Any) -> dict[str, Any]:
    """Does what `poetry lock` does, with the user's mirror in place of the public index."""
    mirror = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
    if mirror and poetry.pool.has_repository("pypi"):
        priority = poetry.pool.get_priority("pypi")
        poetry.pool.remove_repository("pypi")
        repository = LegacyRepository("mirror", mirror, config=poetry.config)
        poetry.pool.add_repository(repository, priority=priority or Priority.PRIMARY)
    _installer(poetry, MockEnv()).lock(update=True).run()
    return describe(poetry)


def select(
    poetry: Any, markers: dict[str, str], extras: list[str], groups: list[str]
) -> list[dict[str, Any]]:
    """Returns what `poetry install` would install, as the packages of a pylock.toml."""
    version = tuple(map(int, markers["python_full_version"].split(".")))
    recorder = _Recorder()
    installer = _installer(poetry, MockEnv(version, marker_env=markers), recorder)
    installer.only_groups({*poetry.package.dependency_group_names(), *groups}).extras(extras)
    poetry.locker.is_fresh = lambda: True  # the caller has decided what to do about that
    installer.run()
    return [_entry(package) for package in recorder.packages]


def _entry(package: Any) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": package.name, "version": package.version.to_string()}
    kind, url = package.source_type, package.source_url
    inside = {"subdirectory": package.source_subdirectory} if package.source_subdirectory else {}
    files = [
        {"name": file["file"], "hashes": dict([file["hash"].split(":", 1)])}
        for file in package.files
        if ":" in file.get("hash", "")
    ]
    if kind == "directory":
        entry["directory"] = {"path": url, "editable": package.develop}
    elif kind == "git":
        commit = package.source_resolved_reference or package.source_reference
        entry["vcs"] = {"type": "git", "url": url, "commit-id": commit, **inside}
    elif kind in ("url", "file"):
        hashes = files[0]["hashes"] if files else {}
        entry["archive"] = {"url" if kind == "url" else "path": url, "hashes": hashes, **inside}
    else:
        entry["index"] = url
        entry["wheels"] = [file for file in files if file["name"].endswith(".whl")]
        if sdists := [f for end in _SOURCE_RELEASES for f in files if f["name"].endswith(end)]:
            entry["sdist"] = sdists[0]
    return entry


if __name__ == "__main__":
    request = json.loads(sys.argv[2])
    folder, answer = Path(request.pop("folder")), Path(request.pop("answer"))
    try:
        project = Factory().create_poetry(folder, disable_plugins=True)
        action: Any = {"describe": describe, "lock": lock, "select": select}[sys.argv[1]]
        answer.write_text(json.dumps(action(project, **request)), encoding="utf-8")
    except Exception as error:  # Poetry's errors share no narrower base class
        sys.exit(f"Poetry: {error}")
