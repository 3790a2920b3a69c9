"""With --network: copies a script's new downloads from its private files into the dataset caches.

Nothing else of a script's ever reaches the real files, and this replaces none of them.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from replicheck.model.sandbox import Access

_STAND_IN = "/./."  # how the target of a link begins that stands for a real file


def keep(created: Mapping[Path, Path], access: Access, training: Path) -> list[Path]:
    """Copies the script's finished downloads into the dataset caches, and returns their paths.

    `created` maps each new file or folder to its private copy. A download is a file that was
    complete when training began, as the file `training` marks. A later one may be a barely trained
    model, or may have been cut short.
    """
    if not training.exists():
        return []
    kept = []
    for private, real in _in_caches(created, access):
        with contextlib.suppress(OSError):  # the next run then downloads it again
            if _add(private, real, training.stat().st_ctime_ns):
                kept.append(real)
    return kept


def _in_caches(created: Mapping[Path, Path], access: Access) -> Iterator[tuple[Path, Path]]:
    """Yields the private and the real path of each new file or folder in a dataset cache.

    A path that the script was given does not count, even if it lies in a cache.
    """
    working_folder, *others = (Path(os.path.realpath(path)) for path in access.given)
    caches = {Path(os.path.realpath(cache)) for cache in access.dataset_caches} - {working_folder}
    given = {working_folder, *others} - caches
    for real, private in created.items():
        nearest = next((path for path in (real, *real.parents) if path in caches | given), None)
        if nearest in caches:
            yield private, real
        else:
            inside = (cache for cache in caches if cache.is_relative_to(real))
            yield from ((private / cache.relative_to(real), cache) for cache in inside)


def _add(private: Path, real: Path, before_ns: int) -> bool:
    def is_left_out(path: Path) -> bool:
        if path.is_symlink():
            return os.readlink(path).startswith(_STAND_IN) or path.lstat().st_ctime_ns > before_ns
        return not path.is_dir() and not (path.is_file() and path.stat().st_ctime_ns <= before_ns)

    def left_out(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if is_left_out(Path(folder, name))]

    if os.path.lexists(real) or is_left_out(private):
        return False
    real.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=real.parent, prefix=".replicheck-") as folder:
        draft = Path(folder, real.name)
        if private.is_symlink() or not private.is_dir():
            shutil.copy2(private, draft, follow_symlinks=False)
            os.link(draft, real, follow_symlinks=False)  # it fails if the name has been taken since
            return True
        shutil.copytree(private, draft, symlinks=True, ignore=left_out)
        if not any(files for _, _, files in os.walk(draft)):
            return False
        draft.rename(real)  # and so does this, unless that is an empty folder
    return True
