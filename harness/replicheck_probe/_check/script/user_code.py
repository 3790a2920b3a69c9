"""Tells the user's own code from libraries, and finds its line behind a call or an error."""

import ast
import contextlib
import functools
import inspect
import linecache
import os
import re
import sys
import threading
import traceback
from typing import Any, Dict, Iterable, Iterator, Optional, Sequence, Set, Tuple

from replicheck_probe._check.script.request import ScriptRequest
from replicheck_probe._check.trace import SourceLine
from replicheck_probe._hooks.patching import loaded_modules

_PROBE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_FOR_PACKAGES = re.compile(r"/(site|dist)-packages/?$")
_CONVERTED = "__autograph_generated"  # in the name of a file that AutoGraph has written
_CELL = re.compile(r"\.ipynb, cell \d+$")
_LONGEST_CODE = 200
_MOST_CALLERS = 8


@functools.lru_cache(maxsize=None)
def is_library(file: Optional[str]) -> bool:
    """Whether a file is part of Python, of the probe or of an installed package, or is none."""
    if not file:
        return False
    if file.startswith("<") or _CONVERTED in os.path.basename(file):
        return True
    installed = filter(_FOR_PACKAGES.search, map(str, sys.path))
    folders = (_PROBE, os.path.dirname(os.__file__), *installed)
    return file.startswith(tuple(os.path.join(folder, "") for folder in folders))


def source_line(file: str, line: int, function: Optional[str]) -> SourceLine:
    code = linecache.getline(file, line).strip()[:_LONGEST_CODE]
    path = os.path.basename(file) if _CELL.search(file) else os.path.abspath(file)
    return SourceLine(path, line, function or "<lambda>", code)


def with_callers(chain: Sequence[Tuple[str, int, Optional[str]]]) -> Optional[SourceLine]:
    """Takes the user's frames as file, line and function, from the innermost."""
    if not chain:
        return None
    callers = (f"{os.path.basename(file)}:{line}" for file, line, _ in chain[1:])
    return source_line(*chain[0])._replace(callers=tuple(dict.fromkeys(callers))[:_MOST_CALLERS])


def own_frames() -> Iterator[Tuple[Any, int]]:
    """Yields the user's frames on this thread's stack with their lines, from the innermost."""
    frames = traceback.walk_stack(sys._getframe(1))
    return ((frame, line) for frame, line in frames if not is_library(frame.f_code.co_filename))


def calling_line() -> str:
    """Returns the innermost line of the user's on this thread's stack, such as `train.py:41`."""
    return _first_own(traceback.walk_stack(sys._getframe(1)))


def main_thread_line() -> str:
    """Returns the same for the main thread, from any other."""
    main = threading.main_thread().ident or 0
    return _first_own(traceback.walk_stack(sys._current_frames()[main]))


def main_thread_source() -> Optional[SourceLine]:
    main = threading.main_thread().ident or 0
    return _first_source(traceback.walk_stack(sys._current_frames()[main]))


def calling_source() -> Optional[SourceLine]:
    return _first_source(own_frames())


def raising_line(error: BaseException) -> str:
    return _first_own(reversed(list(traceback.walk_tb(error.__traceback__))))


def raising_source(error: BaseException) -> Optional[SourceLine]:
    """Returns the user's innermost line. AutoGraph keeps those of converted code apart."""
    for frame in getattr(getattr(error, "ag_error_metadata", None), "translated_stack", ()):
        if not is_library(frame.filename):
            return source_line(frame.filename, frame.lineno, frame.function_name)
    return _first_source(reversed(list(traceback.walk_tb(error.__traceback__))))


def raising_package(error: BaseException) -> Optional[str]:
    """Returns the package whose code raised, looking through the probe's hooks."""
    names = (f.f_globals.get("__name__", "") for f, _ in traceback.walk_tb(error.__traceback__))
    packages = [name.partition(".")[0] for name in names]
    return next((name for name in reversed(packages) if name != "replicheck_probe"), None)


def is_from_an_import(error: BaseException) -> bool:
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    is_in_package = any(
        frame.f_code.co_name == "<module>" and is_library(frame.f_code.co_filename)
        for frame in frames
        if frame.f_globals.get("__name__") != "__main__"
    )
    return isinstance(error, ImportError) or is_in_package


def is_raised_by_probe(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return frames[-1].f_code.co_filename.startswith(_PROBE)


def definition(function: Any) -> Optional[SourceLine]:
    """Returns the `def` line of a function of the user's, also through what wraps it."""
    for _ in range(10):
        code = getattr(function, "__code__", None)
        if inspect.iscode(code) and not is_library(code.co_filename):
            return definition_at(code.co_filename, code.co_firstlineno, code.co_name)
        inner = (getattr(function, n, None) for n in ("__wrapped__", "func", "python_function"))
        function = next((item for item in inner if item is not None), None)
    return None


def definition_at(file: str, first_line: int, name: str) -> SourceLine:
    """Returns a function's `def` line, given its first line, which may be a decorator's."""
    lines = range(first_line, first_line + 10)
    found = (n for n in lines if f"def {name}(" in linecache.getline(file, n))
    return source_line(file, next(found, first_line), name)


def own_texts(request: ScriptRequest) -> Dict[str, str]:
    """Returns the text of the script, and of the user's modules that it has loaded, by file."""
    files = {names.get("__file__") for names in loaded_modules().values()}
    own = {f for f in files if isinstance(f, str) and f.endswith(".py") and not is_library(f)}
    if request.is_module:  # it runs as __main__, and leaves sys.modules when it ends
        stem = request.target.replace(".", os.sep)
        roots = [os.path.join(request.folder, root, stem) for root in sys.path]
        own.update(filter(os.path.isfile, (r + e for r in roots for e in (".py", "/__main__.py"))))
    elif not request.notebook:
        own.add(os.path.abspath(os.path.join(request.folder, request.target)))
    texts = {file: "".join(linecache.getlines(file)) for file in own}
    name = os.path.basename(request.target)
    texts.update((f"{name}, cell {cell['number']}", cell["source"]) for cell in request.notebook)
    return texts


def own_names(request: ScriptRequest) -> Set[str]:
    """Returns the names that the user's loaded code uses."""
    return set().union(*map(names_in, own_texts(request).values()))


@functools.lru_cache(maxsize=None)
def names_in(source: str) -> Set[str]:
    """The names of variables, attributes, arguments and modules. A string may be a secret."""
    names: Set[str] = set()
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            for field in ("id", "attr", "arg", "name", "module"):
                value = getattr(node, field, None)
                if isinstance(value, str):
                    names.update(value.split("."))
    return names


def _first_source(frames: Iterable[Tuple[Any, int]]) -> Optional[SourceLine]:
    for frame, line in frames:
        if not is_library(frame.f_code.co_filename):
            return source_line(frame.f_code.co_filename, line, frame.f_code.co_name)
    return None


def _first_own(frames: Iterable[Tuple[Any, int]]) -> str:
    for frame, line in frames:
        file = frame.f_code.co_filename
        if not is_library(file):
            return f"{os.path.basename(file)}:{line}"
        module = frame.f_globals.get("__file__")
        if _CONVERTED in file and module and not is_library(module):
            return f"{os.path.basename(module)}, in {frame.f_code.co_name.replace('tf__', '', 1)}"
    return "a library"
