"""Runs installers and similar tools as child processes, so that a stop ends them at once."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from uv import find_uv_bin

from replicheck.model.lock import CondaFile
from replicheck.provision import credentials
from replicheck.provision.archive import Archive, LockedFile
from replicheck.support import paths
from replicheck.support.cancellation import Stopped, kill_group
from replicheck.support.errors import MachineError

_KEPT_CHARACTERS = 2000
# 30 MB each in every stack, and only for programs that embed Python: from 3.10 it is static.
_FOR_EMBEDDING = ("lib/libpython3.1[0-9].so*", "lib/libpython*.a", "lib/python3.?/config*/*.a")
# These would point a tool at the user's own repository or environment, or contradict our flags.
_NOT_INHERITED = re.compile(
    r"PYTHON(PATH|HOME)|GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|PREFIX)"
    r"|UV_(LOCKED|FROZEN|PROJECT|PROJECT_ENVIRONMENT|WORKING_DIR\w*|NO_EDITABLE)"
)
# With no compiler, an old source release builds the same pure Python on every machine. The seed
# and the locale fix how an old setuptools writes its metadata.
NO_COMPILER: Mapping[str, str] = {"CC": "/nonexistent", "PYTHONHASHSEED": "0", "LC_ALL": "C.UTF-8"}


class CallFailed(MachineError):
    """A child process failed. `output` is what it printed, shortened and without credentials."""

    def __init__(self, doing: str, output: str) -> None:
        super().__init__(f"{doing} failed: {output}")
        self.output = output


def inherited() -> dict[str, str]:
    """Returns the user's variables that a tool may see."""
    return {k: v for k, v in os.environ.items() if not _NOT_INHERITED.fullmatch(k)}


def call(
    doing: str,
    command: Sequence[str | Path],
    stop: threading.Event,
    *,
    check: bool = True,
    variables: Mapping[str, str] = NO_COMPILER,
    inherits: bool = True,
) -> str:
    """Runs a command and returns its output. With `check` it raises CallFailed if that fails.

    `doing` names the step in that message, as in "installing packages". Unless it `inherits`, the
    command sees none of the user's variables.
    """
    of_user = inherited() if inherits else {}
    environment = {**of_user, "PYTHONNOUSERSITE": "1", "NO_COLOR": "1", **variables}
    paths.cache().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=paths.cache(),  # where no project's uv settings apply
            env=environment,
            start_new_session=True,
        )
        try:
            while child.poll() is None:
                if stop.is_set():
                    raise Stopped
                time.sleep(0.02)
        finally:
            kill_group(child)
        output.seek(0)
        printed = credentials.hidden(output.read().strip())
    if check and child.returncode:
        raise CallFailed(doing, _shortened(printed))
    return printed


def _shortened(output: str) -> str:
    """Keeps the start, where uv names the package, and the end, where a build gives its reason."""
    if len(output) <= _KEPT_CHARACTERS:
        return output
    start = _KEPT_CHARACTERS // 5
    return f"{output[:start]}\n...\n{output[start - _KEPT_CHARACTERS :]}"


def downloads() -> Path:
    """Returns the folder in which the installers cache packages."""
    return paths.cache() / "downloads"


def uv(
    doing: str,
    arguments: Sequence[str | Path],
    stop: threading.Event,
    variables: Mapping[str, str] = NO_COMPILER,
) -> str:
    """Runs uv with replicheck's own cache."""
    options = ["--cache-dir", str(downloads() / "uv"), "--no-python-downloads", "--quiet"]
    return call(doing, [find_uv_bin(), *arguments, *options], stop, variables=variables)


def build_isolation(installed: Collection[str]) -> list[str]:
    """Returns uv's flags for building a source release.

    A stack that brings setuptools builds with it, since `exclude_newer` would hide any other.
    """
    return ["--no-build-isolation"] if "setuptools" in installed else []


def module(
    doing: str, name: str, action: str, request: Mapping[str, object], stop: threading.Event
) -> None:
    """Runs one of replicheck's own modules as a child process."""
    call(doing, [sys.executable, "-m", f"replicheck.{name}", action, json.dumps(request)], stop)


def conda(doing: str, action: str, request: Mapping[str, object], stop: threading.Event) -> None:
    """Runs an action of `provision.conda`, "solve" or "install", as a child process."""
    # In a file: it may hold credentials, and be too long for a command line.
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        json.dump({"cache": str(downloads() / "conda"), **request}, file)
        file.flush()
        call(doing, [sys.executable, "-m", "replicheck.provision.conda", action, file.name], stop)


def install_conda(
    files: Sequence[CondaFile],
    into: Path,
    final: Path,
    stop: threading.Event,
    archive: Archive | None = None,
    cache: Path | None = None,
) -> None:
    """Installs conda packages, and removes the libraries that only embedding Python needs.

    `cache` is a folder to unpack them in, in the place of the downloads that all stacks share.
    """
    entries = [file.model_dump() for file in files]
    if archive:
        for entry, file in zip(entries, files, strict=True):
            entry["archived"] = archive.path(LockedFile.of_conda(file)).as_uri()
    logins = credentials.conda_logins(file.channel_url for file in files if file.channel_url)
    request = {"files": entries, "into": str(into), "final": str(final), "logins": logins}
    if cache:
        request["cache"] = str(cache)
    conda("installing the interpreter", "install", request, stop)
    for pattern in _FOR_EMBEDDING:
        for library in list(into.glob(pattern)):
            library.unlink()


def conda_name(file: CondaFile) -> str:
    """Returns NAME-VERSION-BUILD, the package's name in the downloads and in `conda-meta`."""
    return file.file.removesuffix(".conda").removesuffix(".tar.bz2")
