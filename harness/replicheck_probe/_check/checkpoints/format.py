"""What a family of checkpoint formats must do, and what all of them note of a script's saves."""

import abc
import contextlib
import os
import shutil
from typing import Any, Dict, Iterator, List, Set

from replicheck_probe._check.checkpoints.attempt import LoadAttempt
from replicheck_probe._check.checkpoints.records import SavedCheckpoint
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.script.user_code import calling_line, own_frames
from replicheck_probe._system.exchange import with_its_type

MOST_FROM_A_LINE = 3  # models or trees, where one line saves several


class Saves:
    """The saves of one run."""

    def __init__(self, folder: str, is_baseline: bool, has_entries: bool) -> None:
        self._folder = folder
        self.is_baseline = is_baseline
        self.are_kept = is_baseline and not has_entries  # all runs will load this one's
        self.lines: Set[str] = set()  # the user's that have led to a save
        self.errors: Dict[str, str] = {}  # by line
        self.left_out: Dict[str, str] = {}  # why, by the file's name
        self.is_saving = False  # a save is made of others

    @contextlib.contextmanager
    def saving(self) -> Iterator[str]:
        """Surrounds a save of the script's, and yields its line."""
        line = calling_line()
        for frame, number in own_frames():
            self.lines.add(f"{os.path.basename(frame.f_code.co_filename)}:{number}")
        self.lines.add(line)
        self.is_saving = True
        try:
            yield line
        except Exception as error:
            self.errors.setdefault(line, with_its_type(error))
            raise
        finally:
            self.is_saving = False

    def folder_of(self, saved_id: str) -> str:
        return os.path.join(self._folder, saved_id)

    def new_folder(self, saved_id: str) -> str:
        folder = self.folder_of(saved_id)
        shutil.rmtree(folder, ignore_errors=True)
        os.makedirs(folder)
        return folder

    @contextlib.contextmanager
    def keeping(self, name: str) -> Iterator[None]:
        """Leaves a checkpoint out, with the reason, if the block fails to keep it."""
        try:
            yield
        except Exception as error:
            self.left_out[name] = (
                f"it could not be kept: on the baseline, that raised {with_its_type(error)}"
            )


class Format(abc.ABC):
    """Watches the saves of one library, and loads their files. It imports nothing at the top.

    A format with `toy.save(path, weights)` would patch that in `install`, and note its weights:

        def _save(self, real, path, weights):
            with self.saves.saving() as line:
                self._weights[line] = weights
                return real(path, weights)

    `write` saves those into `saves.new_folder(...)`. `load` reads `attempt.folder` in
    `attempt.stage(LOAD)`, and gives each array to `attempt.keep`.
    """

    def __init__(self, script: ScriptRun, saves: Saves) -> None:
        self.script = script
        self.saves = saves

    @abc.abstractmethod
    def install(self) -> None:
        """Has the library's saves watched from when the script imports it, in `saves.saving`."""

    @abc.abstractmethod
    def write(self, has_unseen_saves: bool) -> List[SavedCheckpoint]:
        """Puts each checkpoint in its folder, after the script's end on the baseline."""

    @abc.abstractmethod
    def load(self, attempt: LoadAttempt) -> None:
        """Loads one, notes the state that this gives, and then predicts and takes a step."""


def name_of(path: Any) -> str:
    """Returns the last part of a path."""
    return os.path.basename(os.path.normpath(str(path)))
