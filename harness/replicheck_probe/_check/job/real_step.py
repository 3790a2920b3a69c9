"""A step function in the job as written, which runs on the script's own weights and batches.

In a `real` run, each call is made. In a `skipping` run, a training step leaves the weights as they
are, and only its counters advance. Every run then evaluates the same model, whatever its batch size
and its random numbers, and soon comes to its later epochs.
"""

import abc
from typing import Any, Callable, Dict, Generic, Hashable, List, Optional, Set, TypeVar

from replicheck_probe._check.job import controls, fingerprints
from replicheck_probe._check.job.job_run import JobRun
from replicheck_probe._check.script.user_code import calling_line, calling_source
from replicheck_probe._check.trace import RealCall, RealFunction, SourceLine
from replicheck_probe._hooks.errors import own_code

Arguments = TypeVar("Arguments")  # what a driver needs to make one call of the function

# What a skipped step gives for a loss or a metric. Sums of it agree, and it can be divided by.
NEARLY_ZERO = 2.0**-40

_NEW_SHAPES = 4  # for so many, the time of the first call counts as compiling
_FIRST_CALLS = 200  # these are all read, and of the later ones about one in a hundred
_SCRAMBLED_SKIPS = 3


class RealStep(abc.ABC, Generic[Arguments]):
    """The driver calls this object in the function's place.

    A step `w = train(w, x)` in NumPy would be:

        class NumPyStep(RealStep):
            def prepare(self, arguments):
                self.function.trains = True

            def batch(self, arguments):
                return [arguments[1]]

            def weights(self, arguments, result=None):
                return {"w": arguments[0] if result is None else result}

            def with_weights(self, arguments, change):
                return change(arguments[0]), arguments[1]

            def run(self, arguments):
                return train(*arguments)

            def skip(self, arguments):
                return arguments[0]
    """

    def __init__(self, job: JobRun, name: str, source: Optional[SourceLine]) -> None:
        self.job = job
        self.function = RealFunction(name, calling_line())
        self.function.call_source, self.function.step_source = calling_source(), source
        self._number = len(job.process.functions)
        job.process.functions.append(self.function)
        self.has_first_weights = True  # unless `prepare` had to train some, to create them
        self._count = 0
        self._shapes: Set[Hashable] = set()

    @abc.abstractmethod
    def prepare(self, arguments: Arguments) -> None:
        """Fills in `function` before the first call. An exception is the script's own."""

    @abc.abstractmethod
    def batch(self, arguments: Arguments) -> List[Any]:
        """Returns this process's part of the batch as NumPy arrays, with rows on the first axis."""

    @abc.abstractmethod
    def weights(self, arguments: Arguments, result: Any = None) -> Dict[str, Any]:
        """Returns one copy of each trainable weight: before the call, or with `result` after it."""

    @abc.abstractmethod
    def with_weights(self, arguments: Arguments, change: Callable[[Any], Any]) -> Arguments:
        """Puts each weight through `change`, and returns the arguments for the call."""

    @abc.abstractmethod
    def run(self, arguments: Arguments) -> Any:
        """Makes the script's call. An exception is the script's own."""

    @abc.abstractmethod
    def skip(self, arguments: Arguments) -> Any:
        """Advances the counters, and returns a result in which nothing depends on the batch."""

    def try_out(self, arguments: Arguments) -> Any:
        """Skips the first call with these shapes, which it may run to learn what `skip` needs."""
        return self.skip(arguments)

    def restore_weights(self) -> None:
        """Undoes the last `with_weights`, if that has changed them in place."""

    def learning_rates(self, arguments: Arguments) -> List[float]:
        return []

    def first_device(self, result: Any) -> Dict[str, float]:
        """Returns the first device's value of each single number that the devices do not share."""
        return {}

    def __call__(self, arguments: Arguments, shapes: Hashable) -> Any:
        job, function = self.job, self.function
        is_new = shapes not in self._shapes and len(self._shapes) < _NEW_SHAPES
        self._shapes.update([shapes] if is_new else [])
        self._count += 1
        with job.inside_step(self._number, compiles=is_new):
            if self._count == 1:
                self.prepare(arguments)
            if function.trains:
                job.before_training_step()
            is_read = self._count <= _FIRST_CALLS or not self._count % (self._count // 100)
            with own_code("reading the arguments of a step"):
                batch = fingerprints.of_batch(self.batch(arguments))
                rates = self.learning_rates(arguments) if is_read else []
                arguments = self._as_the_control_wants(arguments)
            result = self._result(arguments, is_new)
            is_real = function.trains and not job.skips
            with own_code("reading a step"):
                weights = is_real or (function.trains and is_read)
                sketch = self._sketch(arguments, result) if weights else []
                if job.control == controls.SCRAMBLED_EVALUATION and not function.trains:
                    self.restore_weights()
                own = self.first_device(result) if is_real or not function.trains else {}
                if function.trains or batch.size:
                    job.add_call(RealCall(self._number, *batch, rates, sketch, own))
                elif function.varies_by_shard:
                    job.reports.follows_own_draws = True
        return result

    def _as_the_control_wants(self, arguments: Arguments) -> Arguments:
        control = self.job.control
        if self._count == 1:
            weights = self.job.script.unignored(self.weights(arguments))
            self.function.start = fingerprints.sketch_of_weights(weights.values())
            earlier = self.job.process.functions[: self._number]
            if self.has_first_weights and not any(other.trains for other in earlier):
                named = weights.items()
                self.function.first_weights = {n: fingerprints.moments(w) for n, w in named}
        if control == controls.REPEAT and self._count == 1:
            noise = self.function.least_noise
            return self.with_weights(arguments, lambda weight: controls.shifted(weight, noise))
        trains = self.function.trains
        is_kept = self.job.skips and trains and self._count > _SCRAMBLED_SKIPS
        of_its_kind = controls.SCRAMBLED_TRAINING if trains else controls.SCRAMBLED_EVALUATION
        if control in (controls.SCRAMBLED, of_its_kind) and not is_kept:
            return self.with_weights(arguments, controls.scrambled)
        return arguments

    def _result(self, arguments: Arguments, is_new: bool) -> Any:
        if not (self.job.skips and self.function.trains):
            return self.run(arguments)
        return self.try_out(arguments) if is_new else self.skip(arguments)

    def _sketch(self, arguments: Arguments, result: Any) -> List[float]:
        weights = self.job.script.unignored(self.weights(arguments, result))
        return fingerprints.sketch_of_weights(weights.values())
