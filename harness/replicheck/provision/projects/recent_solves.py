"""Keeps what a requirements file was solved to for an hour, so that the next command starts fast.

After that it is solved again: the file may leave versions open, and a new release must be seen.
"""

import contextlib
import os
import time
from collections.abc import Callable, Sequence

from pydantic import BaseModel

from replicheck.model.lock import PypiRelease
from replicheck.model.stack import host_platform
from replicheck.provision import installers
from replicheck.provision.projects.contents import LockBuilder
from replicheck.support import digests
from replicheck.support.paths import write_atomically

_SECONDS = 3600


class _Solved(BaseModel):
    from_conda: dict[str, str]
    pypi: dict[str, PypiRelease]


def fill(found: LockBuilder, lines: Sequence[str], solve: Callable[[], object]) -> None:
    """Gives `found` the recent packages of these requirements, or has `solve` add them."""
    settings = {name: text for name, text in os.environ.items() if name.startswith("UV_")}
    key = digests.of_data([lines, [file.sha256 for file in found.conda], host_platform(), settings])
    path = installers.downloads() / "solved" / f"{key[:24]}.requirements.json"
    with contextlib.suppress(OSError, ValueError):  # not solved yet, or damaged
        if 0 <= time.time() - path.stat().st_mtime < _SECONDS:
            solved = _Solved.model_validate_json(path.read_bytes())
            found.from_conda, found.pypi = solved.from_conda, solved.pypi
            return
    solve()
    if not (found.git or found.own or any(release.source for release in found.pypi.values())):
        path.parent.mkdir(parents=True, exist_ok=True)
        solved = _Solved(from_conda=dict(found.from_conda), pypi=found.pypi)
        write_atomically(path, solved.model_dump_json())
