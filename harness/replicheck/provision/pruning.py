"""Frees disk: removes built stacks, but never one that a live run holds."""

import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from replicheck.provision import installers
from replicheck.provision.prefix import DRAFT, in_use, prefixes


def prune(keep: Collection[Path], *, downloads: bool) -> Iterator[tuple[Path, bool]]:
    """Yield each folder that is due to go, and whether it went or is in use."""
    for folder in sorted(prefixes().glob("*")):
        if folder not in keep:
            yield folder, _remove(folder, owner=folder.with_name(folder.name.split(DRAFT)[0]))
    if downloads and installers.downloads().exists():
        yield installers.downloads(), _remove(installers.downloads(), installers.downloads())


def _remove(folder: Path, owner: Path) -> bool:
    try:
        with in_use(owner, alone=True):
            # Renamed first, so that a kill leaves a draft and never a prefix with files missing.
            doomed = prefixes() / f"{folder.name}{DRAFT}pruned"
            doomed.parent.mkdir(exist_ok=True)
            shutil.rmtree(doomed, ignore_errors=True)
            if folder.exists():
                shutil.rmtree(folder.rename(doomed))
    except BlockingIOError:
        return False
    return True
