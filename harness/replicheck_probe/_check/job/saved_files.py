"""Watches the files that a job writes, and keeps them so that another run can resume from them.

They are kept as they were in the middle of the training, as when a job is preempted, since a job
that has finished has no step left to take. All of this happens among the sandbox's private files.
"""

import builtins
import contextlib
import io
import json
import os
import re
import shutil
import sys
import time
from typing import Any, Dict, Iterator, List, Optional, Set, Tuple

from replicheck_probe._check.job.reports import Reports
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.script.user_code import calling_source, is_library, main_thread_source
from replicheck_probe._check.trace import Process, SourceLine
from replicheck_probe._frameworks.private.keras import package_in
from replicheck_probe._hooks.import_hooks import after_import
from replicheck_probe._hooks.patching import patch, patch_builtin
from replicheck_probe._sandbox import plan

_MOST_BYTES, _MOST_FILES = 4 << 30, 10000
_MOST_NAMED = 100
_LARGEST_TEXT = 1 << 20  # that is read for results

Files = Dict[str, Tuple[int, float]]  # the size and the time of each, by its path


class SavedFiles:
    def __init__(self, script: ScriptRun, process: Process, reports: Reports) -> None:
        self._script, self._process, self._reports = script, process, reports
        self._host, request = script.cell.host, script.request
        self._folder = self._host.path(os.path.join("shared", request.saves or ""))
        self._keeps = bool(request.saves and not request.control and not script.rank)
        self._began: Optional[float] = None  # when it first trained
        self._kept: Files = {}
        self._opened: Dict[str, Tuple[str, Optional[SourceLine], bool]] = {}
        self._saved: Dict[str, Optional[SourceLine]] = {}  # by a framework's own functions
        self._own = tuple(plan.read(self._host).writable) if self._host.has(plan.FILE) else ()

    def install(self) -> None:
        patch_builtin(builtins, "open", self._open)
        patch_builtin(io, "open", self._open)
        after_import("tensorflow", self._for_tensorflow)
        for name in ("tensorflow", "keras", "tf_keras"):
            after_import(name, self._for_keras)

    def restore(self) -> None:
        """Puts the kept files in their places. The first process does so, and the others wait."""
        if not self._host.has(plan.FILE):
            raise RuntimeError("it would write real files, as it has no sandbox")
        self._script.note_training()  # or one that is in a dataset cache would pass for a download
        done = os.path.join(self._host.folder, "..", "restored")
        if self._script.rank:
            while not os.path.exists(done):
                time.sleep(0.05)
            return
        for kept in _files_in(self._folder):
            _copy(kept, kept[len(self._folder) :])
        if self._script.processes > 1:
            os.mkdir(done)

    def note_training(self) -> None:
        if self._began is None:
            self._script.note_training()
            self._began = os.path.getmtime(self._host.path("training"))

    def before_training_step(self, number: int) -> None:
        """Keeps the files before steps 1, 2, 4 and so on, the last of which is past the middle."""
        self.note_training()
        if self._keeps and number and not number & (number - 1):
            files = self._changed()
            if files != self._kept and self._has_new(files):
                shutil.rmtree(self._folder, ignore_errors=True)
                self._kept = {}
                self._keep(files)
                self._process.saved_midway = True

    def finish(self) -> None:
        """Adds the kinds of file that were written only later, and reads the results in texts."""
        process = self._process
        if self._keeps:
            files, kinds = self._changed(), set(map(_kind, self._kept))
            if self._has_new(files):
                self._keep({path: v for path, v in files.items() if _kind(path) not in kinds})
        for path, (mode, source, is_late) in list(self._opened.items()):
            size = os.path.getsize(path) if os.path.isfile(path) else 0
            if is_late and size and "w" in mode:
                process.overwritten[path] = source
            if "b" not in mode and 0 < size <= _LARGEST_TEXT and source and not process.ending:
                with open(path, encoding="utf-8", errors="replace") as file:
                    self._reports.add(file.read(), source)
        process.overwritten.update(self._saved)
        process.has_known_format = bool(self._saved) or "orbax.checkpoint" in sys.modules
        largest_first = sorted(self._kept, key=lambda path: -self._kept[path][0])
        sources = (self._opened[path][1] for path in largest_first if path in self._opened)
        process.save_source = next(filter(None, [*self._saved.values(), *sources]), None)

    def _has_new(self, files: Files) -> bool:
        return any(size and at >= (self._began or at + 1) for size, at in files.values())

    def _keep(self, files: Files) -> None:
        if len(files) > _MOST_FILES or sum(size for size, _ in files.values()) > _MOST_BYTES:
            limits = f"{_MOST_BYTES >> 30} GB or {_MOST_FILES} files"
            self._process.not_saved, self._keeps = f"it wrote more than {limits}", False
            self._process.saved = []
            return
        for path, version in files.items():
            with contextlib.suppress(FileNotFoundError):  # a thread of the script has removed it
                _copy(path, self._folder + path)
                self._kept[path] = version
        new = (path for path, version in self._kept.items() if self._has_new({path: version}))
        self._process.saved = sorted(new, key=lambda path: -self._kept[path][0])[:_MOST_NAMED]

    def _changed(self) -> Files:
        """Lists the files that the job has made or changed, by the sandbox's log."""
        files: Files = {}
        for top in self._logged_paths():
            for path in _files_in(top) if os.path.isdir(top) else [top]:
                with contextlib.suppress(OSError):
                    status = os.stat(path)
                    if os.path.isfile(path) and not path.startswith("/dev/"):
                        files[path] = status.st_size, status.st_mtime
        return files

    def _logged_paths(self) -> List[str]:
        paths: Set[str] = set()
        with contextlib.suppress(FileNotFoundError), open(self._host.path(plan.LOG), "rb") as log:
            for event, path, _ in (json.loads(n) for n in log if n.endswith(b"\n")):
                if event == "confined":
                    paths.clear()
                elif event in ("created", "changed"):
                    paths.add(path)
        return sorted(paths)

    def _open(self, real: Any, *arguments: Any, **keywords: Any) -> Any:
        opened = real(*arguments, **keywords)
        mode, name = (*arguments[1:], keywords.get("mode", "r"))[0], getattr(opened, "name", None)
        if isinstance(name, (str, os.PathLike)) and "r" not in mode:
            path = os.path.abspath(name)
            is_own = not is_library(sys._getframe(1).f_code.co_filename)
            if (is_own or self._began) and not path.startswith(("/dev/", *self._own)):
                source = calling_source() or main_thread_source()
                self._opened[path] = mode, source, self._began is not None
        return opened

    def _save(self, real: Any, owner: Any, *arguments: Any, **keywords: Any) -> Any:
        """Replaces a method that writes with native code, and takes a path."""
        given = (*arguments, *keywords.values())
        path = next((p for p in given if isinstance(p, (str, os.PathLike))), None)
        path = path or getattr(owner, "directory", None)
        if path and self._began is not None:
            self._saved[os.path.abspath(path)] = calling_source()
        return real(owner, *arguments, **keywords)

    def _for_tensorflow(self, tf: Any) -> None:
        patch(getattr(tf.compat, "v1", tf).train.Saver, "save", self._save)
        if not tf.__version__.startswith("1."):
            patch(tf.train.Checkpoint, "save", self._save)
            patch(tf.train.Checkpoint, "write", self._save)
            patch(tf.train.CheckpointManager, "save", self._save)

    def _for_keras(self, module: Any) -> None:
        keras = package_in(module)
        if keras:
            patch(keras.models.Model, "save", self._save)
            patch(keras.models.Model, "save_weights", self._save)


def _files_in(folder: str) -> Iterator[str]:
    return (os.path.join(place, name) for place, _, names in os.walk(folder) for name in names)


def _copy(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    shutil.copy2(source, target)


def _kind(path: str) -> str:
    """What the checkpoints of different steps have in common."""
    return re.sub(r"[0-9a-f]{16,}|\d+", "", path)
