"""Frees disk: removes built stacks, but never one that a live run holds."""

import contextlib
import re
import shutil
import threading
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from replicheck.model.frameworks import FRAMEWORK_PACKAGES
from replicheck.model.stack import Stack
from replicheck.provision import downloads, installers, manifest
from replicheck.provision.prefix import DRAFT, in_use, lock_file, prefix_of, prefixes
from replicheck.provision.repair import stacks_in_cache
from replicheck.support.cancellation import file_lock

_LATEST_NAME = re.compile(rf"latest(-({'|'.join(FRAMEWORK_PACKAGES)})\d[0-9a-z.]*)+")
_T = TypeVar("_T")


def is_latest(name: str) -> bool:
    """Whether this is a name that `latest` had at some time, such as `latest-jax0.12.1`."""
    return bool(_LATEST_NAME.fullmatch(name))


def superseded(built: Mapping[_T, float]) -> list[_T]:
    """Returns which old builds of `latest` to remove, given their times: all but the newest.

    The newest stays so that last night's cells can be compared with tonight's.
    """
    return sorted(built, key=built.__getitem__)[:-1]


def prune(keep: Collection[Path], *, everything: bool) -> Iterator[tuple[Path, bool]]:
    """Removes the prefixes that are not in `keep`, and with `everything` the cached packages.

    Yields each folder, and whether it was removed. One that is in use is not.
    """
    latest = {prefix_of(stack): stack for stack in stacks_in_cache() if is_latest(stack.name)}
    for folder in sorted(prefixes().glob("*")):
        if folder in keep:
            continue
        if folder in latest:
            yield folder, _remove_with_wheels(latest[folder], threading.Event())
        else:
            yield folder, _remove(folder, owner=folder.with_name(folder.name.split(DRAFT)[0]))
    if everything and installers.downloads().exists():
        yield installers.downloads(), _remove(installers.downloads(), installers.downloads())


def prune_old_latest(current: Stack, stop: threading.Event) -> None:
    """Removes the builds of `latest` for the same kind of device, but this one and one more."""
    assert current.lock
    # Only to free disk, so a failure must not cost the run: the next one tries again.
    with contextlib.suppress(OSError):
        others = {
            prefix_of(stack): stack
            for stack in stacks_in_cache()
            if is_latest(stack.name) and stack.lock and stack.lock.has_cuda == current.lock.has_cuda
        }
        others.pop(prefix_of(current), None)
        for folder in superseded({f: (f / manifest.LOCK).stat().st_mtime for f in others}):
            _remove_with_wheels(others[folder], stop)


def _remove_with_wheels(stack: Stack, stop: threading.Event) -> bool:
    """Removes a prefix that is not in use, and the downloaded wheels that no other prefix has.

    Its files are hard links into those downloads, so removing it alone would free little.
    """
    assert stack.lock
    folder = prefix_of(stack)
    try:
        with in_use(folder, alone=True), file_lock(lock_file("build"), stop):
            others = (s.lock for s in stacks_in_cache() if s.lock and prefix_of(s) != folder)
            kept = {(release.name, release.version) for lock in others for release in lock.pypi}
            downloads.remove_wheels(r for r in stack.lock.pypi if (r.name, r.version) not in kept)
            _discard(folder)
    except BlockingIOError:
        return False
    return True


def _remove(folder: Path, owner: Path) -> bool:
    """Removes the folder unless `owner` is in use. A draft's owner is the prefix being built."""
    try:
        with in_use(owner, alone=True):
            _discard(folder)
    except BlockingIOError:
        return False
    return True


def _discard(folder: Path) -> None:
    # Renamed first, so that a kill leaves a draft and never a prefix with files missing.
    trash = prefixes() / f"{folder.name}{DRAFT}pruned"
    trash.parent.mkdir(exist_ok=True)
    shutil.rmtree(trash, ignore_errors=True)
    if folder.exists():
        shutil.rmtree(folder.rename(trash))
