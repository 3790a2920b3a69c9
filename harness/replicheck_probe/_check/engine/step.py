"""The interface between a driver and the engine, and the engine itself."""

import abc
import contextlib
from typing import Any, Dict, List

import numpy as np

from replicheck_probe._check.engine.experiments import (
    COMPARED,
    FURTHER,
    Batch,
    Experiment,
    Situation,
    When,
)
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.trace import CheckedCall, Observation, Reading
from replicheck_probe._hooks.errors import own_code


class Observer:
    """Takes what a step reports during one experiment."""

    def __init__(self, script: ScriptRun, call: CheckedCall, experiment: Experiment) -> None:
        self._script, self._call, self._experiment = script, call, experiment

    def keep(self, phase: str, step: int, reading: Reading) -> None:
        for kind, named in reading.items():
            for name, value in self._script.unignored(named).items():
                key = Observation(self._call.id, self._experiment.name, phase, step, kind, name)
                self._script.observations[key] = np.asarray(value)


class Step(abc.ABC):
    """A piece of training or inference that can be run again and again from one stored state.

    That state and the batches are those of the script's first run, from `script.shared`. For a
    hand-written loop, subclass `LoopStep`, which has an example.
    """

    def __init__(self, script: ScriptRun, call: CheckedCall) -> None:
        self.script = script
        self.call = call

    @abc.abstractmethod
    def run(self, experiment: Experiment, batches: List[Batch], observer: Observer) -> Any:
        """Sets the state, runs the batches as the experiment says, and reports to the observer.

        `COMPARED` comes first. It fills in what `call` says about the step, and its result is the
        one that the script gets. An exception is the script's own, so all but the script's code
        belongs in `own_code`.
        """

    @abc.abstractmethod
    def resolution(self) -> Dict[str, float]:
        """Returns the least change that each weight can show, which is about its last bit."""

    def describe(self) -> None:  # noqa: B027 (an optional hook)
        """Adds the graph and the lines to `call`, from which the host finds a finding's line."""

    def finish(self) -> None:  # noqa: B027 (an optional hook)
        """Leaves the state as the script's later lines are to find it."""


def run_experiments(step: Step, batches: List[Batch]) -> Any:
    """Runs each experiment that this run calls for, and returns the result for the script."""
    script, call = step.script, step.call
    result = step.run(COMPARED, batches, Observer(script, call, COMPARED))
    is_first = batches[0].number == 0
    now = Situation(call, script.devices, max(script.request.counts))
    when = When.ON_ONE_DEVICE if script.devices == 1 else When.ON_SEVERAL
    if script.explains:
        when = When.AFTER_A_FINDING
        batches = [batch for batch in batches if batch.number == batches[0].number]
        batches = batches if _is_suspect(script, call, batches[0].number) else []
    due = ((e, _chosen(e, now, batches)) for e in FURTHER if e.when is when)
    for number, (experiment, chosen) in enumerate(pair for pair in due if pair[1]):
        if is_first and not number:
            script.save_all()  # what was compared must outlast a crash in what follows
        # The script never has nudged weights, so an error with those is not its own.
        blame = own_code("measuring noise") if experiment.nudges_weights else contextlib.ExitStack()
        with blame:
            step.run(experiment, chosen, Observer(script, call, experiment))
    with own_code(f"ending {call.method}"):
        if is_first and when is When.ON_ONE_DEVICE:
            call.resolution = step.resolution()
        elif is_first and when is When.AFTER_A_FINDING and not call.rows_taken:
            step.describe()
        step.finish()
    return result


def _is_suspect(script: ScriptRun, call: CheckedCall, number: int) -> bool:
    suspects = script.request.suspects
    if suspects is None:
        return True
    return call.id in suspects and (not call.is_loop or number in suspects[call.id])


def _chosen(experiment: Experiment, now: Situation, batches: List[Batch]) -> List[Batch]:
    """Returns the experiment's batches. A validation cannot run without the `fit` around it."""
    chosen = list(filter(None, (experiment.batch(now, batch) for batch in batches)))
    return chosen if chosen and chosen[0].phase == batches[0].phase else []
