"""A step function of a hand-written loop: which of its calls are checked, and which skipped.

The first run to meet a step checks it as the script calls it, and stores each call's arguments.
Any other run replays all of those at its own first call. Further calls return the last result,
and only advance the counters.
"""

import abc
import copy
import re
from typing import Any, Callable, Dict, Generic, Hashable, List, Optional, Tuple, TypeVar

import numpy as np

from replicheck_probe._check.engine.experiments import Batch
from replicheck_probe._check.engine.step import Step, run_experiments
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.trace import EVAL_STEP, TRAIN_STEP, CheckedCall, Phase, SourceLine
from replicheck_probe._hooks.errors import own_code
from replicheck_probe._system.exchange import with_its_type

_EVAL_CALLS = 2
_OTHER_SHAPES = 2  # such as that of a short last batch
_NOTED_SIZES = 20
_FORMS_OF_A_FUNCTION = 3

Arguments = TypeVar("Arguments")  # what a driver needs to make one call of the function
S = TypeVar("S")


class CannotReplay(Exception):
    """This run's step cannot be given the arguments of the first run's."""


class LoopStep(Step, Generic[Arguments]):
    """A step function. The driver calls this object in its place.

    A step `w = train(w, x)` in NumPy would be:

        class NumPyStep(LoopStep):
            def batch_size(self, arguments):
                return len(arguments[1])

            def store(self, arguments):
                return [self.script.shared.store(array) for array in arguments]

            def load(self, arguments, stored, is_own):
                self.w, self.x = map(self.script.shared.load, stored)
                return len(self.x), len(arguments[1])

            def run(self, experiment, batches, observer):
                (batch,) = batches
                w = nudged(self.w) if experiment.nudges_weights else self.w
                new = train(w, self.x if batch.rows is None else self.x[batch.rows])
                observer.keep(batch.phase, batch.number, {Kind.UPDATE: {"w": sketch(new - w)}})
                return new

            def resolution(self):
                return {"w": norm(self.w) * 2**-23}

            def run_unchecked(self, arguments):
                return train(*arguments)
    """

    def __init__(
        self, script: ScriptRun, call_id: str, trains: bool, name: str, source: Optional[SourceLine]
    ) -> None:
        super().__init__(script, script.add_call(call_id, TRAIN_STEP if trains else EVAL_STEP))
        self.call.function, self.call.step_source, self.call.count = name, source, 0
        self.batch_sizes: List[int] = []  # of the calls that were checked
        self._is_first_run = not script.shared.has(f"{call_id}.0")
        self._results: Dict[Hashable, Any] = {}  # by the shapes of the arguments
        script.remember(self)
        if not script.trace.runs_whole:
            script.trace.adjusted.add("a loop's steps: after the first few, the last result again")

    @abc.abstractmethod
    def batch_size(self, arguments: Arguments) -> int:
        """Returns the size of the script's own batch, or 0 if it has none."""

    @abc.abstractmethod
    def store(self, arguments: Arguments) -> Any:
        """Returns the arguments as JSON, with their arrays in the shared store."""

    @abc.abstractmethod
    def load(self, arguments: Arguments, stored: Any, is_own: bool) -> Tuple[int, int]:
        """Makes a stored call the one that `run` repeats, or raises `CannotReplay`.

        `arguments` are those that the script gave, and `is_own` says that `stored` is from them.
        Returns the size of the stored batch, and the batch size that the script has here.
        """

    @abc.abstractmethod
    def run_unchecked(self, arguments: Arguments) -> Any:
        """Makes the script's own call, and compares nothing."""

    def warm_up(self, batch: Batch) -> None:
        """Runs before the first experiment, for a step that makes its variables on first use."""

    def advance(self, arguments: Arguments, result: Any) -> Any:
        """Moves the counters over a skipped call, and returns the result with them, unshared."""
        return self.unshared(result)

    def unshared(self, result: Any) -> Any:
        """Returns the result in new dicts and lists, since the script may change those it gets."""
        return result

    def can_return(self, result: Any) -> bool:
        """Whether an earlier result can be given to the script again."""
        return True

    def __call__(self, arguments: Arguments, shapes: Hashable, may_be_last: bool = False) -> Any:
        """Replaces one call. `may_be_last` says that no other step is known to follow."""
        script, call = self.script, self.call
        call.count += 1
        is_new = shapes not in self._results
        usual = script.request.steps if call.trains else min(script.request.steps, _EVAL_CALLS)
        is_due = self._is_first_run and len(self.batch_sizes) < usual + _OTHER_SHAPES * is_new
        # The control without hooks must make the call that failed with them.
        must_run = is_due or call.count <= (1 if script.has_hooks_in_steps else usual)
        trains = any(other.method == TRAIN_STEP for other in script.trace.calls)
        if trains and not (must_run or script.trace.runs_whole):
            script.early_end.skip_call(f"further calls of {call.function}()", may_be_last)
            if not is_new and self.can_return(self._results[shapes]):
                with own_code("skipping a step"):
                    return self.advance(arguments, self._results[shapes])
        with script.inside(call):
            if is_due:
                name = f"{call.id}.{len(self.batch_sizes)}"
                with own_code("storing the arguments of a step"):
                    stored = script.shared.once(name, lambda: self.store(arguments))
                result = self._check(arguments, stored, is_own=True)
            else:
                if call.count == 1 and script.has_hooks_in_steps:
                    self._replay_all(arguments)
                call.at = None
                result = self.run_unchecked(arguments)
        if is_new and len(self._results) < _NOTED_SIZES:
            call.own_batch_sizes[call.count] = self.batch_size(arguments)
        self._results[shapes] = result
        return self.unshared(result)

    def set_trains(self, trains: bool) -> None:
        """Corrects the call's method, for a driver that learns it only in `warm_up`."""
        call, phase = self.call, self.call.phases.pop(self.call.method)
        call.method = TRAIN_STEP if trains or self.script.request.step_names else EVAL_STEP
        call.phases[call.method], call.at = phase, (call.method, 0)

    def repeat_first(self) -> CheckedCall:
        """Checks the first batch again, once the driver has loaded it with a checkpoint's state."""
        size = self.batch_sizes[0]
        run_experiments(self, [Batch(self.call.method, 0, size, size)])
        call = copy.copy(self.call)
        call.phases = {call.method: call.phases[call.method]._replace(batch_sizes=[size])}
        call.at = call.not_replayed = call.error = None
        return call

    def _check(self, arguments: Arguments, stored: Any, is_own: bool) -> Any:
        call, number = self.call, len(self.batch_sizes)
        size, own_size = self.load(arguments, stored, is_own)
        self.batch_sizes.append(size)
        call.phases.setdefault(call.method, Phase(self.batch_sizes, own_size))
        if call.rows_taken and size != self.batch_sizes[0]:
            raise CannotReplay("its shapes are fixed")
        rows = np.arange(call.rows_taken) if call.rows_taken else None
        batch = Batch(call.method, number, size, own_size, rows)
        self.script.note_step(call, call.method, number)
        if number == 0:
            self.warm_up(batch)
        return run_experiments(self, [batch._replace(phase=call.method)])

    def _replay_all(self, arguments: Arguments) -> None:
        """An error in a replay is not the script's, which may never have such arguments here."""
        shared, call = self.script.shared, self.call
        while shared.has(f"{call.id}.{len(self.batch_sizes)}"):
            number = len(self.batch_sizes)
            try:
                self._check(arguments, shared.get(f"{call.id}.{number}"), is_own=False)
            except Exception as error:
                fewer_rows = 0 if number or call.rows_taken else self._smaller_own_size()
                del self.batch_sizes[number:]
                call.phases = call.phases if number else {}
                if fewer_rows:  # its shapes may be fixed to a batch that grows with the devices
                    call.rows_taken = fewer_rows
                    continue
                call.replay_raised = not isinstance(error, CannotReplay)
                raised = f"it raised {with_its_type(error)}"
                call.not_replayed = raised if call.replay_raised else str(error)
                return

    def _smaller_own_size(self) -> int:
        """The script's batch size here, if the stored batch is several of those. Otherwise 0."""
        for sizes, own, _ in self.call.phases.values():
            if 0 < own < sizes[0] and not sizes[0] % own:
                return own
        return 0


def function_id(name: str, source: Optional[SourceLine]) -> str:
    """Returns what a function is known by in every run."""
    return re.sub(r"\W", "_", f"{name}_{source.line if source else 0}")


class StepsByForm(Generic[S]):
    """A driver's steps. A function has one for each form, such as each set of static arguments."""

    def __init__(self, script: ScriptRun) -> None:
        self._script = script
        self.by_function: Dict[str, Dict[Hashable, S]] = {}

    def get(
        self, name: str, key: str, form: Hashable, make: Callable[[str], Optional[S]]
    ) -> Optional[S]:
        """Returns the step of this form, for the function whose `function_id` is `key`.

        `make` gets a new step's id, and may return None.
        """
        forms = self.by_function.setdefault(key, {})
        if form not in forms and len(forms) == _FORMS_OF_A_FUNCTION:
            self._script.early_end.skip_call(f"further forms of {name}(), which is traced anew")
        elif form not in forms:
            step = make(f"{key}-{len(forms)}")
            forms.update({form: step} if step else {})
        return forms.get(form)
