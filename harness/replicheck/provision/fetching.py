"""Downloads locked files into an archive.

Runs as a child process, `python -m replicheck.provision.fetching fetch REQUEST`, so that Ctrl-C
ends a download at once.
"""

import hashlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pypi_simple
import requests

from replicheck.provision import conda, credentials, releases
from replicheck.provision.archive import Archive, LockedFile
from replicheck.support.errors import MachineError

_DOWNLOADS_AT_ONCE = 4
_ATTEMPTS = 3
_TIMEOUT_SECONDS = 60


def fetch(folder: str, files: list[dict[str, Any]], answer: str) -> None:
    """Downloads the files, and writes why any failed as a JSON list to the file `answer`."""
    archive = Archive(Path(folder))
    with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
        failures = pool.map(lambda file: _try_to_fetch(archive, LockedFile(**file)), files)
        Path(answer).write_text(json.dumps(list(filter(None, failures))), encoding="utf-8")


def _try_to_fetch(archive: Archive, file: LockedFile) -> str | None:
    """Returns why the file could not be archived, or None if it was."""
    for _ in range(_ATTEMPTS):
        try:
            with releases.index_client() as client:
                _download(client.s, _url(client, file), file.sha256, archive.path(file))
            return None
        except requests.RequestException as error:
            reason = str(error)
        except (MachineError, OSError, ValueError) as error:
            reason = str(error)
            break
    return f"{file.name}: {credentials.hidden(reason)}"


def _url(client: pypi_simple.PyPISimple, file: LockedFile) -> str:
    if file.conda_folder:
        return conda.url(*file.conda_folder, file.name)
    assert file.package
    try:
        listed = client.get_project_page(file.package, timeout=_TIMEOUT_SECONDS).packages
    except pypi_simple.NoSuchProjectError:
        listed = []
    for entry in listed:
        if entry.filename == file.name:
            return entry.url
    raise MachineError("the index does not have it")


def _download(session: requests.Session, url: str, sha256: str, target: Path) -> None:
    """Writes the file under a draft name, and renames it only if its hash is right."""
    draft, digest = target.with_name(".draft"), hashlib.sha256()
    headers = {"Accept-Encoding": "identity"}  # the hash is of the bytes as they were published
    with session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        target.parent.mkdir(exist_ok=True)
        try:
            with draft.open("wb") as output:
                for chunk in response.iter_content(1 << 20):
                    digest.update(chunk)
                    output.write(chunk)
            if digest.hexdigest() != sha256:
                raise MachineError(
                    f"the download's SHA-256 is {digest.hexdigest()}, and the lock's is {sha256}"
                )
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


if __name__ == "__main__":
    fetch(**json.loads(sys.argv[2]))
