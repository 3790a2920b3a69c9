"""Lists a stack's files as its image has them: with nothing in them that comes from this host.

A prefix names its own folder, in programs, scripts and the installers' notes. So conda's packages
are installed once more, for the folder in the image. The wheels' files come from the prefix, and
the few that uv wrote are written again.
"""

import base64
import csv
import io
import json
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path

from replicheck.model.lock import Lock
from replicheck.provision import archive, bytecode, installers, manifest, package_files, prefix
from replicheck.provision.containers import image_bytecode
from replicheck.provision.containers.layer_tar import Files
from replicheck.support import digests
from replicheck.support.errors import MachineError

PREFIX = "/opt/stack"

_RECORD = re.compile(r"lib/python[\d.]+/site-packages/[^/]+\.dist-info/RECORD")
_INSTALLERS_NOTES = re.compile(r"conda-meta(/.*)?|.*\.dist-info/uv_(cache|build)\.json")
# uv starts a script in the second way if the path is long or has a space.
_SHEBANG = re.compile(
    rb"#!(/[^\n]*/bin/python[\d.]*|/bin/sh\n'''exec' [^\n]*/bin/python[^\n]*\n' ''')(?=\s)"
)


def in_image(path: str) -> str:
    """Returns the name in a layer of a path that is relative to the prefix."""
    return f"{PREFIX[1:]}/{path}"


def prepare(lock: Lock, built: Path, scratch: Path, stop: threading.Event) -> Files:
    """Returns the image's files for the prefix `built`. Those that differ are put in `scratch`."""
    paths = [path for path in _paths_as_built(built) if _belongs_in_image(built, path)]
    interpreter = scratch / "interpreter"
    _install_conda(lock, interpreter, stop)
    records = {
        path: package_files.read_record(built / path)
        for path in paths
        if _RECORD.fullmatch(path) and not (interpreter / path).exists()
    }
    of_wheels = {_listed_path(path, row): row[1] for path, rows in records.items() for row in rows}
    _refuse_edited_files(built, paths, of_wheels)
    files = {}
    for path in paths:
        is_condas = path not in of_wheels and os.path.lexists(f"{interpreter}/{path}")
        files[path] = f"{interpreter if is_condas else built}/{path}"
    for record, rows in records.items():
        files |= _rewrite_wheel(record, rows, files, scratch / "rewritten")
    named = {in_image(path): source for path, source in files.items()}
    version, into = lock.packages["python"], scratch / "bytecode"
    return {**named, **image_bytecode.compile_sources(named, interpreter, version, into, stop)}


def _paths_as_built(built: Path) -> Iterator[str]:
    """Yields the prefix's folders and files, without any that were added after it was built."""
    sizes = manifest.read(built)
    assert sizes, "`use_prefix` has checked it"
    for folder, names in sizes.items():
        if folder != ".":
            yield folder
        yield from (f"{folder}/{name}".removeprefix("./") for name in names)


def _belongs_in_image(built: Path, path: str) -> bool:
    if path.endswith(".dist-info/direct_url.json"):  # it may name a wheel in this host's cache
        return b'"file:' not in (built / path).read_bytes()
    is_bytecode = bytecode.is_cached(path) or path.endswith("/__pycache__")
    return not is_bytecode and not _INSTALLERS_NOTES.fullmatch(path)


def _install_conda(lock: Lock, into: Path, stop: threading.Event) -> None:
    source = archive.configured()
    if source and source.holds(lock):
        source.verify(lock.model_copy(update={"pypi": ()}), stop)
    else:
        source = None
    with prefix.in_use(installers.downloads(), stop=stop):
        prefix.install_interpreter(lock.conda, into, Path(PREFIX), stop, source)


def _listed_path(record: str, row: list[str]) -> str:
    return os.path.normpath(f"{record}/../../{row[0]}")


def _record_hash(sha256: str) -> str:
    return "sha256=" + base64.urlsafe_b64encode(bytes.fromhex(sha256)).decode().rstrip("=")


def _refuse_edited_files(built: Path, paths: list[str], of_wheels: dict[str, str]) -> None:
    """Raises MachineError if a file was edited in the prefix. The check of sizes can miss that.

    Files that are older than the prefix are not hashed, because some wheels list wrong hashes.
    """
    finished = (built / manifest.MANIFEST).stat().st_mtime
    expected = dict(_conda_hashes(built)) | of_wheels
    for path in paths:
        file = f"{built}/{path}"
        has_hash = expected.get(path, "").startswith("sha256=")
        is_newer = has_hash and os.lstat(file).st_mtime > finished
        if is_newer and _record_hash(digests.of_file(file)) != expected[path]:
            raise MachineError(
                f"{file} was changed after its stack was built, and an image holds only locked "
                "files; remove the built stacks with `replicheck stacks prune --all`"
            )


def _conda_hashes(built: Path) -> Iterator[tuple[str, str]]:
    for package in built.glob("conda-meta/*.json"):
        for entry in json.loads(package.read_bytes())["paths_data"]["paths"]:
            sha256 = entry.get("sha256_in_prefix") or entry.get("sha256")
            if sha256 and entry["path_type"] == "hardlink":
                yield entry["_path"], _record_hash(sha256)


def _rewrite_wheel(record: str, rows: list[list[str]], files: Files, into: Path) -> Files:
    """Points a wheel's scripts at the image's Python, and makes its RECORD agree."""
    rewritten, kept = {}, []
    for row in sorted(rows):
        path = _listed_path(record, row)
        if path not in files:
            continue
        if path.startswith("bin/"):
            script = Path(files[path]).read_bytes()
            if shebang := _SHEBANG.match(script):
                script = f"#!{PREFIX}/bin/python".encode() + script[shebang.end() :]
                rewritten[path] = _write(into / path, script, 0o755)
                row[1:] = _record_hash(digests.of_file(rewritten[path])), str(len(script))
        kept.append(row)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(kept)
    return {**rewritten, record: _write(into / record, text.getvalue().encode(), 0o644)}


def _write(path: Path, content: bytes, mode: int) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(mode)
    return str(path)
