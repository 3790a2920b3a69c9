"""In a gate: every run of a script loads the checkpoints that it saved on the baseline.

That happens after the script has ended and its report is written. The process then still has the
script's classes, models and compiled steps, so no further run is needed. The host reads these files
in the shared folder (upgrade/checkpoint_files.py):

checkpoints.json               what the baseline saved
checkpoints/files/ID/          the checkpoint itself
checkpoints/STACK/N/saves.json the saves that raised or were not seen, in the run on N devices
checkpoints/STACK/N/ID.json    how far that run came with one checkpoint; ID.npz has its values
"""

import concurrent.futures.thread
import os
import shutil
import threading
from typing import Any, Dict, List, NoReturn, Optional

from replicheck_probe._check.checkpoints.format import Entry, Format, Saves
from replicheck_probe._check.checkpoints.keras_files import KerasFiles
from replicheck_probe._check.checkpoints.orbax_trees import OrbaxTrees
from replicheck_probe._check.checkpoints.save_lines import SaveLines
from replicheck_probe._check.checkpoints.tf_checkpoints import TensorFlowCheckpoints
from replicheck_probe._check.checkpoints.trial import Trial, in_words, write_json
from replicheck_probe._check.script_run import ScriptRun

_ENTRIES = "checkpoints"


class Checkpoints:
    def __init__(self, run: ScriptRun) -> None:
        self._run = run
        root = run.cell.host.path(os.path.join("shared", "checkpoints"))
        self._results = os.path.join(root, run.stack, str(run.devices))
        shutil.rmtree(self._results, ignore_errors=True)  # those of an earlier gate
        os.makedirs(self._results)
        is_baseline = run.recording.once("baseline", lambda: run.stack) == run.stack
        self._entries: List[Entry] = []
        if run.recording.has(_ENTRIES):
            self._entries = run.recording.once(_ENTRIES, list)
        self._saves = Saves(os.path.join(root, "files"), is_baseline, bool(self._entries))
        self._lines = SaveLines(run)
        self._formats: Dict[str, Format] = {
            kind.__name__: kind(run, self._saves)
            for kind in (TensorFlowCheckpoints, OrbaxTrees, KerasFiles)
        }
        self._trial: Optional[Trial] = None
        self._thread: Optional[threading.Thread] = None
        run.early_end.may_save = self._may_save
        run.early_end.will_save = self._will_save

    def install(self) -> None:
        for format_ in self._formats.values():
            format_.install()

    def try_all(self) -> None:
        """Loads each checkpoint. If this run is the baseline's first, it writes them before."""
        run, saves = self._run, self._saves
        unseen = self._lines.unseen(saves.lines)
        self._thread = threading.current_thread()
        run.cell.end = self._give_up  # type: ignore[method-assign]
        run.begin_checkpoints()
        _reopen_thread_pools()
        if saves.are_kept:
            for name, format_ in self._formats.items():
                found = format_.write(has_unseen_saves=bool(unseen))
                self._entries += (dict(entry, reader=name) for entry in found)
            if self._entries:
                run.recording.once(_ENTRIES, lambda: self._entries)
        summary = {"errors": saves.errors, "left_out": {**unseen, **saves.left_out}}
        write_json(os.path.join(self._results, "saves.json"), summary)
        # A model that is loaded anew adds variables, which a loop's step would take for its own.
        for entry in sorted(self._entries, key=lambda entry: entry.get("makes_a_model", False)):
            self._trial = trial = Trial(run, entry, saves.folder_of(entry["id"]), self._results)
            try:
                self._formats[entry["reader"]].try_out(trial)
            except Exception as error:
                trial.give_up(in_words(error))
            trial.end()

    def _may_save(self) -> bool:
        return self._saves.are_kept and bool(self._lines.unseen(self._saves.lines))

    def _will_save(self) -> bool:
        lines = {entry["line"] for entry in self._entries if entry["was_reached"]}
        return not lines.issubset(self._saves.lines)

    def _give_up(self, kind: str, error: Optional[BaseException] = None) -> NoReturn:
        """Stands for `Cell.end`, which would write the report again."""
        is_the_script = threading.current_thread() is threading.main_thread() is not self._thread
        if error is None or is_the_script:
            threading.Event().wait()
        if self._trial and error:
            self._trial.give_up(in_words(error))
            self._trial.end()
        os._exit(0)


def _reopen_thread_pools() -> None:
    """They were shut down at the script's end, as Python does at exit. Orbax reads through them."""
    module: Any = concurrent.futures.thread
    module._shutdown, real = False, module.ThreadPoolExecutor.submit

    def submit(pool: Any, *arguments: Any, **keywords: Any) -> Any:
        if pool._threads and not any(thread.is_alive() for thread in pool._threads):
            pool._shutdown, pool._threads = False, set()
            pool._idle_semaphore = threading.Semaphore(0)
        return real(pool, *arguments, **keywords)

    module.ThreadPoolExecutor.submit = submit
