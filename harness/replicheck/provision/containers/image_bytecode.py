"""Compiles the bytecode of an image, so that its bytes are the same on every host.

A prefix's own bytecode would not do. It holds the source's path and date on this host, and it
differs with what the compiling process had compiled before.
"""

import os
import shutil
import threading
from pathlib import Path

from replicheck.provision import installers
from replicheck.provision.containers.layer_tar import MTIME, Files

_MOST_WORKERS = 16

# Runs in the stack's Python, with only built-in modules. Each source is compiled in a fork of its
# own. Before Python 3.11, a set is written in the order of its hashes, and those of None and NaN
# are addresses. A source with such a set gets no bytecode, and nor does one that does not compile.
_COMPILE = r"""
import marshal, posix, sys
from _frozen_importlib_external import MAGIC_NUMBER
listing, into, mtime, workers = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
with open(listing, "rb") as file:
    entries = file.read().split(b"\0")

def is_stable(value, in_set=False):
    if isinstance(value, (tuple, frozenset)):
        return all(is_stable(item, in_set or isinstance(value, frozenset)) for item in value)
    if hasattr(value, "co_consts"):
        return is_stable(value.co_consts)
    return not in_set or (value is not None and value is not ... and value == value)

def write(number):
    with open(entries[2 * number + 1], "rb") as file:
        source = file.read()
    name = entries[2 * number].decode("utf-8", "surrogateescape")
    try:
        code = compile(source, name, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return
    if sys.version_info >= (3, 11) or is_stable(code):
        fields = ([0] if sys.version_info >= (3, 7) else []) + [mtime, len(source)]
        header = MAGIC_NUMBER + b"".join(field.to_bytes(4, "little") for field in fields)
        with open("%s/%d" % (into, number), "wb") as file:
            file.write(header + marshal.dumps(code))

def start(function, argument):
    child = posix.fork()
    if not child:
        try:
            function(argument)
            posix._exit(0)
        except BaseException as error:
            print(repr(error), flush=True)
            posix._exit(1)
    return child

def finish(child):
    status = posix.waitpid(child, 0)[1]
    if status:
        raise SystemExit("a compiling process ended with the wait status %d" % status)

def work(first):
    for number in range(first, len(entries) // 2, workers):
        finish(start(write, number))

for child in [start(work, first) for first in range(workers)]:
    finish(child)
"""


def compile_sources(
    files: Files, interpreter: Path, version: str, into: Path, stop: threading.Event
) -> Files:
    """Compiles the sources among `files` into the new folder `into`, and returns their bytecode.

    `interpreter` is a scratch prefix with the stack's Python, whose `version` is such as "3.12.1".
    """
    major, minor = version.split(".")[:2]
    sources = [
        name
        for name, path in files.items()
        if name.endswith(".py")
        and f"/lib/python{major}.{minor}/" in name
        and "/tests/" not in name
        and os.path.isfile(path)
    ]
    # Python then starts in the same way, whether or not the bytecode that conda ships is stale.
    for folder in list(interpreter.glob(f"lib/python{major}.{minor}/**/__pycache__")):
        shutil.rmtree(folder)
    into.mkdir()
    listing = into / "sources"
    listing.write_bytes(b"\0".join(os.fsencode(p) for n in sources for p in (f"/{n}", files[n])))
    workers = min(os.cpu_count() or 1, _MOST_WORKERS)
    python: list[str | Path] = [interpreter / "bin/python", "-S", "-B", "-W", "ignore"]
    installers.call(
        "compiling",
        [*python, "-c", _COMPILE, listing, into, str(MTIME), str(workers)],
        stop,
        variables={"PYTHONHASHSEED": "0", "LC_ALL": "C"},
        inherits=False,
    )
    compiled = {}
    for number, name in enumerate(sources):
        if os.path.exists(path := f"{into}/{number}"):
            parent, module = os.path.split(name.removesuffix(".py"))
            compiled[f"{parent}/__pycache__/{module}.cpython-{major}{minor}.pyc"] = path
    return compiled
