"""A step function of a hand-written loop: which of its calls are checked, and which skipped.

The first run to meet a step checks it as the script calls it, and stores each call's arguments.
Any other run replays all of those at its own first call. Further calls return the last result.
"""

import abc
import re
from typing import Any, Dict, Hashable, List, Optional

from replicheck_probe._check.script_lines import Source, calling_line, calling_source
from replicheck_probe._check.script_run import ScriptRun
from replicheck_probe._runner.exchange import described
from replicheck_probe._runner.hook_errors import own_code

TRAIN_STEP, EVAL_STEP = "train_step", "eval_step"
NOISE_STEPS = 2
_EVAL_CALLS = 2
_OTHER_SHAPES = 2  # such as that of a short last batch
_NOTED_SIZES = 20


class CannotReplay(Exception):
    """This run's step cannot be given the arguments of the first run's."""


def step_id(name: str, source: Optional[Source]) -> str:
    """Returns what a function is known by in every run."""
    return re.sub(r"\W", "_", f"{name}_{source['line'] if source else 0}")


class LoopStep(abc.ABC):
    """A driver subclasses this. `call` is whatever it needs to make one call of the step."""

    def __init__(
        self, run: ScriptRun, call_id: str, trains: bool, name: str, function: Optional[Source]
    ) -> None:
        self.run = run
        self.method = TRAIN_STEP if trains else EVAL_STEP
        run.early_end.before_new_call(call_id)
        self.note = run.notes.add_call(call_id, self.method, calling_line())
        self.note.update(
            name=name, count=0, sizes={}, sources={"call": calling_source(), "step": function}
        )
        self.is_first = not run.recording.has(f"{call_id}.0")
        self.rows: List[int] = []
        self._results: Dict[Hashable, Any] = {}  # by the shapes of the arguments
        run.remember(self)
        run.notes.runs_whole = run.early_end.is_off
        if not run.early_end.is_off:
            run.notes.adjusted.add("a loop's steps: after the first few, the last result again")

    @abc.abstractmethod
    def store(self, call: Any) -> Any:
        """Returns the arguments of the script's call as JSON, with their arrays stored."""

    @abc.abstractmethod
    def check_own(self, call: Any, step: int, stored: Any) -> Any:
        """Checks the script's own call, in the first run. Returns its result."""

    @abc.abstractmethod
    def replay(self, call: Any, step: int, stored: Any) -> None:
        """Checks a stored call, in any other run. It may raise `CannotReplay`."""

    @abc.abstractmethod
    def run_own(self, call: Any) -> Any:
        """Makes the script's own call, and compares nothing."""

    @abc.abstractmethod
    def rows_in(self, call: Any) -> int:
        """Returns the size of the script's own batch, or 0 if it has none."""

    def can_return(self, result: Any) -> bool:
        """Whether an earlier result can be given to the script again."""
        return True

    def __call__(self, call: Any, shapes: Hashable, may_be_last: bool) -> Any:
        run, note = self.run, self.note
        note["count"] += 1
        is_new = shapes not in self._results
        usual = run.steps if self.trains else min(run.steps, _EVAL_CALLS)
        is_due = len(self.rows) < usual + _OTHER_SHAPES * is_new
        trains = any(other["method"] == TRAIN_STEP for other in run.notes.calls)
        is_checked = (self.is_first and is_due) or note["count"] == 1
        is_checked |= not run.is_watched and note["count"] <= usual  # one of these has failed
        if not (is_checked or run.early_end.is_off):
            if trains:
                run.early_end.skip_call(f"further calls of {note['name']}()", may_be_last)
            if trains and not is_new and self.can_return(self._results[shapes]):
                return self._results[shapes]
        with run.inside(note):
            if self.is_first and is_due:
                step = len(self.rows)
                with own_code("storing the arguments of a step"):
                    stored = run.recording.once(f"{note['id']}.{step}", lambda: self.store(call))
                result = self.check_own(call, step, stored)
            else:
                if note["count"] == 1 and run.is_watched:
                    self._replay_all(call)
                note["at"] = None
                result = self.run_own(call)
        if is_new and len(self._results) < _NOTED_SIZES:
            note["sizes"][note["count"]] = self.rows_in(call)
        self._results[shapes] = result
        return result

    def begin(self, step: int, rows: int, own_rows: int) -> None:
        """Notes that a step is about to be run for the comparison."""
        self.rows.append(rows)
        phase = {"rows": self.rows, "own_rows": own_rows, "last_batch": "run"}
        self.note["phases"].setdefault(self.method, phase)
        self.run.note_step(self.note, self.method, step)

    @property
    def trains(self) -> bool:
        return self.method == TRAIN_STEP

    @property
    def note_of_first_step(self) -> Dict[str, Any]:
        phase = dict(self.note["phases"][self.method], rows=self.rows[:1])
        return dict(self.note, phases={self.method: phase}, at=None, not_replayed=None, error=None)

    def set_trains(self, trains: bool) -> None:
        """For a driver that learns it only from the first step."""
        phase = self.note["phases"].pop(self.method)
        self.method = TRAIN_STEP if trains or self.run.step_names else EVAL_STEP
        self.note.update(method=self.method, phases={self.method: phase}, at=[self.method, 0])

    def keep(self, of_pass: str, step: int, reading: Dict[str, Dict[str, Any]]) -> None:
        self.run.keep(self.note, of_pass, (self.method, step), reading)

    def _replay_all(self, call: Any) -> None:
        """An error in a replay is not the script's, which may never have such arguments here."""
        recording, step = self.run.recording, 0
        while recording.has(f"{self.note['id']}.{step}"):
            try:
                self.replay(call, step, recording.once(f"{self.note['id']}.{step}", dict))
            except CannotReplay as error:
                self.note["not_replayed"] = str(error)
            except Exception as error:
                self.note["replay_raised"] = True
                self.note["not_replayed"] = "it raised {type}: {message}".format(**described(error))
            if "not_replayed" in self.note:
                del self.rows[step:]
                self.note["phases"] = self.note["phases"] if step else {}
                return
            step += 1
