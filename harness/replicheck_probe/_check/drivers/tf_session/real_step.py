"""A call of `Session.run` that trains or evaluates, in the job as written."""

from typing import Any, Dict, List, Tuple

import numpy as np

from replicheck_probe._check.drivers.tf_session.fetched import Fetched, SessionCall, flattened
from replicheck_probe._check.job.job_run import JobRun
from replicheck_probe._check.job.real_step import NEARLY_ZERO
from replicheck_probe._check.job.variable_step import VariableStep
from replicheck_probe._hooks.errors import own_code


class SessionRealStep(VariableStep[SessionCall]):
    def __init__(self, job: JobRun, fetched: Fetched) -> None:
        super().__init__(job, "Session.run", None)
        self._fetched = fetched
        self._call: SessionCall
        self._of_one_tower: List[int] = []  # places among the fetches

    def __call__(self, arguments: SessionCall, shapes: Any) -> Any:
        """Takes the batch from the graph's readers, which raise at their end, and feeds it."""
        self._call, read = arguments, self._fetched.read
        if read:
            values = dict(zip(read, arguments.fetch(read, arguments.feeds)))
            arguments.feeds.update(values)
            arguments.fed.update(values)
        return super().__call__(arguments, shapes)

    def prepare(self, arguments: SessionCall) -> None:
        fetched, function = self._fetched, self.function
        function.trains, function.varies_by_shard = fetched.trains, fetched.varies_by_shard
        with own_code("looking at a step"):
            tensors = (pair for pair in enumerate(arguments.elements) if hasattr(pair[1], "dtype"))
            floats = ((n, t) for n, t in tensors if t.dtype.is_floating and not t.get_shape().ndims)
            self._of_one_tower = [n for n, tensor in floats if fetched.is_of_one_tower(tensor)]

    def batch(self, arguments: SessionCall) -> List[Any]:
        """Joins the arrays that have the same kind of row, as the towers' inputs do."""
        alike: Dict[Tuple[Any, ...], List[Any]] = {}
        for tensor in (*self._fetched.placeholders, *self._fetched.read):
            array = np.asarray(arguments.fed[tensor])
            if array.ndim:
                alike.setdefault((tensor.dtype.name, *array.shape[1:]), []).append(array)
        return [np.concatenate(arrays) for arrays in alike.values()]

    def run(self, arguments: SessionCall) -> Any:
        return arguments.run()

    def learning_rates(self, arguments: SessionCall) -> List[float]:
        return list(map(float, arguments.fetch(self._fetched.rates, arguments.feeds)))

    def first_device(self, result: Any) -> Dict[str, float]:
        values = flattened(result)
        own = (place for place in self._of_one_tower if np.size(values[place]) == 1)
        return {str(place): float(values[place]) for place in own}

    def trainable(self) -> Dict[str, Any]:
        return {variable.op.name: variable for variable in self._fetched.weights}

    def variables(self) -> List[Any]:
        return self._fetched.variables

    def read(self, chosen: List[Any]) -> List[Any]:
        return list(map(np.asarray, self._call.fetch(chosen)))

    def assign(self, variable: Any, value: Any) -> None:
        """Feeds the variable's initializer, which adds no op to a graph that may be final."""
        self._call.fetch(variable.initializer, {variable.initializer.inputs[1]: value})

    def as_constants(self, result: Any) -> Any:
        if isinstance(result, dict):
            return type(result)((key, self.as_constants(item)) for key, item in result.items())
        if isinstance(result, (list, tuple)):
            items = map(self.as_constants, result)
            return type(result)(*items) if hasattr(result, "_fields") else type(result)(items)
        is_float = isinstance(result, (np.ndarray, np.generic)) and result.dtype.kind == "f"
        return np.full_like(result, NEARLY_ZERO)[()] if is_float else result
