"""A step of the job as written whose state is in variables, as in TensorFlow."""

import abc
from typing import Any, Callable, Dict, List, Optional, Tuple

import numpy as np

from replicheck_probe._check.job.job_run import JobRun
from replicheck_probe._check.job.real_step import Arguments, RealStep
from replicheck_probe._check.trace import SourceLine
from replicheck_probe._hooks.errors import own_code


class VariableStep(RealStep[Arguments]):
    def __init__(self, job: JobRun, name: str, source: Optional[SourceLine]) -> None:
        super().__init__(job, name, source)
        self._counters: List[Tuple[Any, int]] = []  # each with what one step adds to it
        self._constant: Any = None
        self._replaced: List[Tuple[Any, Any]] = []  # each variable with the value that it had

    @abc.abstractmethod
    def trainable(self) -> Dict[str, Any]:
        """Returns the trainable variables by name."""

    @abc.abstractmethod
    def variables(self) -> List[Any]:
        """Returns all variables that the step may change."""

    @abc.abstractmethod
    def read(self, chosen: List[Any]) -> List[Any]: ...

    @abc.abstractmethod
    def assign(self, variable: Any, value: Any) -> None: ...

    @abc.abstractmethod
    def as_constants(self, result: Any) -> Any:
        """Returns the result with `NEARLY_ZERO` in place of each number that is not whole."""

    def weights(self, arguments: Arguments, result: Any = None) -> Dict[str, Any]:
        named = self.trainable()
        return dict(zip(named, self.read(list(named.values()))))

    def with_weights(self, arguments: Arguments, change: Callable[[Any], Any]) -> Arguments:
        variables = list(self.trainable().values())
        self._replaced = list(zip(variables, map(np.array, self.read(variables))))
        for variable, value in self._replaced:
            self.assign(variable, np.asarray(change(value)))
        return arguments

    def restore_weights(self) -> None:
        for variable, value in self._replaced:
            self.assign(variable, value)

    def try_out(self, arguments: Arguments) -> Any:
        """Makes the call, and undoes all that it did but to the counters."""
        with own_code("reading the script's variables"):
            variables = self.variables()
            before = [np.array(value) for value in self.read(variables)]
        result = self.run(arguments)
        with own_code("undoing a step"):
            self._counters = []
            for variable, old, new in zip(variables, before, self.read(variables)):
                if is_counter(old) and new != old:
                    self._counters.append((variable, int(new) - int(old)))
                elif not np.array_equal(old, new):
                    self.assign(variable, old)
            self._constant = self.as_constants(result)
        return self._constant

    def skip(self, arguments: Arguments) -> Any:
        with own_code("advancing the counters"):
            values = self.read([variable for variable, _ in self._counters])
            for (variable, amount), value in zip(self._counters, values):
                self.assign(variable, np.asarray(value + amount, value.dtype))
        return self._constant


def is_counter(value: Any) -> bool:
    return bool(value.dtype.kind in "iu" and not value.ndim)
