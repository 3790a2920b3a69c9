"""Finds the line of the user's own code that led to a call or an error."""

import functools
import inspect
import linecache
import os
import re
import sys
import threading
import traceback
from typing import Any, Dict, Iterable, Optional, Set, Tuple

from replicheck_probe._runner import state

_LIBRARY = re.compile(r"/lib/python3|-packages/|^<|/replicheck_probe/|/__autograph_generated")
_CELL = re.compile(r"\.ipynb, cell \d+$")
_LONGEST_CODE = 200

Source = Dict[str, Any]  # as `Source` in the host's model/source.py


@functools.lru_cache(maxsize=None)
def is_library(file: Optional[str]) -> bool:
    return bool(file and _LIBRARY.search(file))


def source(file: str, line: int, function: str) -> Source:
    code = linecache.getline(file, line).strip()[:_LONGEST_CODE]
    path = os.path.basename(file) if _CELL.search(file) else os.path.abspath(file)
    return {"file": path, "line": line, "function": function, "code": code}


def calling_line() -> str:
    """Returns the innermost line of the user's on this thread's stack, such as `train.py:41`."""
    return _first_own(traceback.walk_stack(sys._getframe(1)))


def main_thread_line() -> str:
    """Returns the same for the main thread, from any other."""
    main = threading.main_thread().ident or 0
    return _first_own(traceback.walk_stack(sys._current_frames()[main]))


def calling_source() -> Optional[Source]:
    return _first_source(traceback.walk_stack(sys._getframe(1)))


def raising_line(error: BaseException) -> str:
    return _first_own(reversed(list(traceback.walk_tb(error.__traceback__))))


def raising_source(error: BaseException) -> Optional[Source]:
    """Returns the user's innermost line. AutoGraph keeps those of converted code apart."""
    for frame in getattr(getattr(error, "ag_error_metadata", None), "translated_stack", ()):
        if not is_library(frame.filename):
            return source(frame.filename, frame.lineno, frame.function_name)
    return _first_source(reversed(list(traceback.walk_tb(error.__traceback__))))


def definition(function: Any) -> Optional[Source]:
    """Returns the `def` line of a function of the user's, also through what wraps it."""
    for _ in range(10):
        code = getattr(function, "__code__", None)
        if inspect.iscode(code) and not is_library(code.co_filename):
            return definition_at(code.co_filename, code.co_firstlineno, code.co_name)
        inner = (getattr(function, n, None) for n in ("__wrapped__", "func", "python_function"))
        function = next((item for item in inner if item is not None), None)
    return None


def definition_at(file: str, first_line: int, name: str) -> Source:
    """A function's first line is that of its decorator, and this returns that of its `def`."""
    lines = range(first_line, first_line + 10)
    found = (n for n in lines if f"def {name}(" in linecache.getline(file, n))
    return source(file, next(found, first_line), name)


def script_records() -> bool:
    """Whether the user's code that has been loaded names the probe, as it must to record values."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    files: Set[Any] = {frame.f_code.co_filename for frame in frames}
    files.update(
        getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
    )
    own = (file for file in files if isinstance(file, str) and not is_library(file))
    texts = ("".join(linecache.getlines(file)) for file in own if not file.endswith(".so"))
    cells = state.cell.request["check"]["notebook"] if state.cell else ()
    return any("replicheck_probe" in text for text in (*texts, *(c["source"] for c in cells)))


def is_raised_by_probe(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return "/replicheck_probe/" in frames[-1].f_code.co_filename


def _first_source(frames: Iterable[Tuple[Any, int]]) -> Optional[Source]:
    for frame, line in frames:
        if not is_library(frame.f_code.co_filename):
            return source(frame.f_code.co_filename, line, frame.f_code.co_name)
    return None


def _first_own(frames: Iterable[Tuple[Any, int]]) -> str:
    for frame, line in frames:
        file = frame.f_code.co_filename
        if not is_library(file):
            return f"{os.path.basename(file)}:{line}"
        module = frame.f_globals.get("__file__")
        if "__autograph_generated" in file and module and not is_library(module):
            return f"{os.path.basename(module)}, in {frame.f_code.co_name.replace('tf__', '', 1)}"
    return "a library"
