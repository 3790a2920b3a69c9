"""Keeps what a script prints, logs or writes as summaries, with the line that does so.

The text is kept whole, so that the host can hide the secrets in it before it looks for numbers.
"""

import collections
import logging
import os
import re
import sys
import threading
from typing import Any, Dict, Optional, Tuple

import numpy as np

from replicheck_probe._check.script.user_code import calling_source, is_library
from replicheck_probe._check.trace import Process, Report, SourceLine
from replicheck_probe._hooks.errors import own_code
from replicheck_probe._hooks.import_hooks import after_import
from replicheck_probe._hooks.patching import patch

_LONGEST_LINE = 2000
# Reports are alike if they have one line and one wording. A script may log all through one line,
# and its last result matters most, so a new wording finds room long after the others have not.
_MOST_ALIKE, _MOST_REPORTS = 2000, 20000
_MOST_ALIKE_WHEN_FULL = 10
_NUMBERS = re.compile(r"[\d\s.+-]+")
_DIGIT = re.compile(r"\d|nan|inf", re.IGNORECASE)
_FRAMEWORKS = re.compile(r"/(tensorflow\w*|jax|jaxlib|keras|tf_keras|orbax)/")


class Reports:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._counts: Dict[Tuple[str, str], int] = collections.Counter()
        self._unended: Dict[int, str] = {}  # the start of a line, by its thread
        self._local = threading.local()
        self.follows_own_draws = False

    def install(self) -> None:
        patch(sys.stdout, "write", self._write)
        patch(sys.stderr, "write", self._write_error)
        patch(logging.Logger, "callHandlers", self._log)
        after_import("tensorflow", self._for_tensorflow)
        after_import("tensorboardX.writer", self._for_writer)
        after_import("wandb", lambda wandb: patch(wandb, "init", self._start_wandb))

    def add(self, text: str, source: Optional[SourceLine] = None, where: str = "") -> None:
        source = source or (None if where else calling_source())
        where = f"{os.path.basename(source.file)}:{source.line}" if source else where
        reports = self._process.reports
        for line in text.splitlines() if where else ():
            if len(line) <= _LONGEST_LINE and _DIGIT.search(line) and self._take_room(where, line):
                calls = len(self._process.calls)
                reports.append(Report(line.strip(), where, source, calls, self.follows_own_draws))

    def add_values(self, named: Dict[str, Any], where: str = "") -> None:
        """Keeps those that are single numbers."""
        for name, value in named.items():
            if isinstance(value, dict):
                self.add_values({f"{name}/{key}": item for key, item in value.items()}, where)
                continue
            try:
                number = float(np.asarray(value).item())
            except Exception:  # it is no number, or is being traced
                continue
            self.add(f"{name} = {number:.8g}", calling_source(), where)

    def finish(self) -> None:
        self._local.is_off = True

    def _take_room(self, where: str, line: str) -> bool:
        key, total = (where, _NUMBERS.sub("", line)), len(self._process.reports)
        most = _MOST_ALIKE if total < _MOST_REPORTS else _MOST_ALIKE_WHEN_FULL
        has_room = self._counts[key] < most and total < 2 * _MOST_REPORTS
        self._counts[key] += has_room
        return has_room

    def _write(self, real: Any, text: Any) -> Any:
        result = real(text)
        if not getattr(self._local, "is_off", False):
            with own_code("reading what the script prints"):
                text = self._unended.pop(threading.get_ident(), "") + text
                *lines, rest = re.split(r"[\r\n]", text)
                self._unended[threading.get_ident()] = rest[: _LONGEST_LINE + 1]
                if any(map(_DIGIT.search, lines)):
                    self.add("\n".join(lines))
        return result

    def _write_error(self, real: Any, text: Any) -> Any:
        """Libraries write warnings and progress bars there, which are no results."""
        is_own = not is_library(sys._getframe(2).f_code.co_filename)
        return self._write(real, text) if is_own else real(text)

    def _log(self, real: Any, logger: Any, record: Any) -> None:
        """Keeps the message, without the time that a handler puts before it."""
        was_off, self._local.is_off = getattr(self._local, "is_off", False), True
        try:
            real(logger, record)
        finally:
            self._local.is_off = was_off
        if not (was_off or (is_library(record.pathname) and _FRAMEWORKS.search(record.pathname))):
            try:
                message = record.getMessage()
            except Exception:  # the handler has told the script about that
                return
            self.add(message, calling_source(), f"{record.filename}:{record.lineno}")

    def _for_tensorflow(self, tf: Any) -> None:
        def scalar(real: Any, name: str, *arguments: Any, **keywords: Any) -> Any:
            self.add_values({name: (*arguments, keywords.get("data"))[0]}, "a summary")
            return real(name, *arguments, **keywords)

        def add_summary(real: Any, writer: Any, summary: Any, *more: Any, **rest: Any) -> Any:
            result = real(writer, summary, *more, **rest)
            parsed = v1.Summary.FromString(summary) if isinstance(summary, bytes) else summary
            scalars = (value for value in parsed.value if value.HasField("simple_value"))
            self.add_values({value.tag: value.simple_value for value in scalars})
            return result

        def show(real: Any, *arguments: Any, **keywords: Any) -> Any:
            if tf.executing_eagerly():
                self.add(" ".join(str(getattr(a, "numpy", lambda a=a: a)()) for a in arguments))
            return real(*arguments, **keywords)

        v1 = getattr(tf.compat, "v1", tf)
        patch(v1.summary.FileWriter, "add_summary", add_summary)
        if not tf.__version__.startswith("1."):
            patch(tf, "print", show)
            if hasattr(tf.summary, "scalar"):  # some releases have it only with TensorBoard
                patch(tf.summary, "scalar", scalar)

    def _for_writer(self, module: Any) -> None:
        def add_scalar(real: Any, writer: Any, tag: str, *arguments: Any, **keywords: Any) -> Any:
            self.add_values({tag: (*arguments, keywords.get("scalar_value"))[0]}, "a summary")
            return real(writer, tag, *arguments, **keywords)

        patch(module.SummaryWriter, "add_scalar", add_scalar)

    def _start_wandb(self, real: Any, *arguments: Any, **keywords: Any) -> Any:
        """Each run brings its own `log`, also where it is switched off."""

        def log(real: Any, data: Any, *arguments: Any, **keywords: Any) -> Any:
            self.add_values(data if isinstance(data, dict) else {}, "a summary")
            return real(data, *arguments, **keywords)

        run = real(*arguments, **keywords)
        patch(run, "log", log)
        patch(sys.modules["wandb"], "log", log)
        return run
