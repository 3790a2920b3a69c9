"""Has every run of a script load the checkpoints that its first run saved.

A gate does so on two stacks. A check does so on fewer devices, if the script does not resume.

That happens after the script has ended and its report is written. The process then still has the
script's classes, models and compiled steps, so no further run is needed. A `Format` loads the file
and sets the state, and the engine then checks a step from there.
"""

import os
import shutil
import threading
from typing import Dict, List, NoReturn, Optional

from replicheck_probe._check.checkpoints.attempt import LoadAttempt
from replicheck_probe._check.checkpoints.format import Format, Saves
from replicheck_probe._check.checkpoints.keras_files import KerasFiles
from replicheck_probe._check.checkpoints.orbax_trees import OrbaxTrees
from replicheck_probe._check.checkpoints.orbax_v1 import OrbaxV1Trees
from replicheck_probe._check.checkpoints.records import SavedCheckpoint, SaveProblems
from replicheck_probe._check.checkpoints.save_lines import SaveLines
from replicheck_probe._check.checkpoints.tf_checkpoints import TensorFlowCheckpoints
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.trace import as_json
from replicheck_probe._system.exchange import Exchange, with_its_type

_SAVED = "checkpoints"


class Checkpoints:
    def __init__(self, script: ScriptRun) -> None:
        self._script, stack = script, script.request.stack
        root = script.cell.host.path(os.path.join("shared", "checkpoints"))
        self._results = Exchange(os.path.join(root, stack, str(script.devices)))
        shutil.rmtree(self._results.folder, ignore_errors=True)  # those of an earlier gate
        os.makedirs(self._results.folder)
        is_baseline = script.shared.once("baseline", lambda: stack) == stack
        self._saved: List[SavedCheckpoint] = [
            SavedCheckpoint(**fields) for fields in script.shared.get(_SAVED) or ()
        ]
        self._saves = Saves(os.path.join(root, "files"), is_baseline, bool(self._saved))
        self._lines = SaveLines(script.request)
        self._formats: Dict[str, Format] = {
            kind.__name__: kind(script, self._saves)
            for kind in (TensorFlowCheckpoints, OrbaxTrees, OrbaxV1Trees, KerasFiles)
        }
        self._attempt: Optional[LoadAttempt] = None
        self._thread: Optional[threading.Thread] = None
        script.early_end.may_save = self._may_save
        script.early_end.will_save = self._will_save

    def install(self) -> None:
        for format_ in self._formats.values():
            format_.install()

    def try_all(self) -> None:
        """Loads each checkpoint. If this run is the baseline's first, it writes them before."""
        script, saves = self._script, self._saves
        unseen = self._lines.unseen(saves.lines)
        self._thread = threading.current_thread()
        script.cell.end = self._give_up  # type: ignore[method-assign]
        script.begin_checkpoints()
        if saves.are_kept:
            for name, format_ in self._formats.items():
                found = format_.write(has_unseen_saves=bool(unseen))
                self._saved += (saved._replace(reader=name) for saved in found)
            if self._saved:
                script.shared.once(_SAVED, lambda: as_json(self._saved))
        problems = SaveProblems(saves.errors, {**unseen, **saves.left_out})
        self._results.write("saves.json", as_json(problems))
        # A model that is loaded anew adds variables, which a loop's step would take for its own.
        for saved in sorted(self._saved, key=lambda saved: saved.makes_a_model):
            attempt = LoadAttempt(script, saved, saves.folder_of(saved.id), self._results)
            self._attempt = attempt
            try:
                self._formats[saved.reader].load(attempt)
            except Exception as error:
                attempt.give_up(with_its_type(error))
            attempt.end()

    def _may_save(self) -> bool:
        return self._saves.are_kept and bool(self._lines.unseen(self._saves.lines))

    def _will_save(self) -> bool:
        return any(s.was_reached and s.line not in self._saves.lines for s in self._saved)

    def _give_up(self, kind: str, error: Optional[BaseException] = None) -> NoReturn:
        """Replaces `Cell.end`, which would write the report again."""
        is_the_script = threading.current_thread() is threading.main_thread() is not self._thread
        if error is None or is_the_script:
            threading.Event().wait()
        if self._attempt and error:
            self._attempt.give_up(with_its_type(error))
            self._attempt.end()
        os._exit(0)
