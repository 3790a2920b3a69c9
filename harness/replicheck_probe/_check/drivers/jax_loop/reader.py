"""Reads the results of a step, as sketches by kind and by name."""

import collections
from typing import Any, Dict, List, Optional

import numpy as np

from replicheck_probe._check.drivers.jax_loop.arguments import are_alike, as_array
from replicheck_probe._check.drivers.jax_loop.learning_rate import Rates
from replicheck_probe._check.drivers.jax_loop.roles import Roles
from replicheck_probe._check.sketch import norm, sketch, sketch_of_change
from replicheck_probe._check.trace import CheckedCall, Kind, Reading, Slot

_EPSILONS = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}


class Reader:
    def __init__(
        self,
        call: CheckedCall,
        roles: Roles,
        names: List[str],
        results: List[str],
        devices: int,
        is_pmap: bool,
    ) -> None:
        """`devices` is the number of devices over which the function is mapped."""
        self._call = call
        self._roles = roles
        self._devices = devices
        self._is_pmap = is_pmap
        self._kinds = {
            i: kind for i, kind in enumerate(map(roles.kind, range(len(results)))) if kind
        }
        self.names: Dict[int, str] = {}
        for index in self._kinds:
            name = names[roles.carried[index]] if index in roles.carried else results[index]
            self.names[index] = f"{name}#{index}" if name in self.names.values() else name

    def before(self, arguments: List[Any]) -> Dict[int, Any]:
        """Copies the arguments that results replace, since the step may donate them."""
        kept = (
            i for i in self._kinds if i in self._roles.carried and self._kinds[i] is not Kind.SLOTS
        )
        return {i: np.array(as_array(arguments[self._roles.carried[i]])) for i in kept}

    def read(self, results: List[Any], before: Dict[int, Any], shard_size: int) -> Reading:
        reading: Reading = collections.defaultdict(dict)
        for index, kind in self._kinds.items():
            name, value = self.names[index], as_array(results[index])
            if index not in self._roles.carried:
                self._read_output(reading, index, value, shard_size)
                continue
            start, copies = before.get(index), self._copies(results[index], value)
            if self._is_stacked(value):
                value, start = value[0], start if start is None else start[0]
            if kind is Kind.STATE and self._roles.is_total(index) and not are_alike(copies):
                change = as_array(results[index]) - before[index].astype(np.float64)
                reading[Kind.REPLICA_MEAN][name] = sketch(
                    change.mean(0) if self._is_pmap else change
                )
            else:
                reading[kind][name] = (
                    sketch(value) if start is None else sketch_of_change(value, start)
                )
                if value.dtype.kind == "f" and not are_alike(copies):
                    change = norm(value if start is None else value - start) or norm(value) or 1.0
                    apart = max(norm(copy - copies[0]) for copy in copies[1:])
                    reading[Kind.DRIFT][name] = apart / change
        return reading

    def describe(self, results: List[Any]) -> None:
        """Adds to the call what the host must know of the values, to compare them."""
        call, roles = self._call, self._roles
        call.slots, call.counts = [], []
        for index, kind in self._kinds.items():
            name = self.names[index]
            if index in roles.carried:
                shape = np.shape(results[index])[self._is_stacked(results[index]) :]
                call.result_sizes[name] = int(np.prod(shape))
            if kind is Kind.UPDATE:
                own = enumerate(roles.slots_of(index), 1)
                call.slots += [Slot(self.names[slot], name, f"slot {rank}") for rank, slot in own]
            elif kind is not Kind.SLOTS and roles.is_count(index):
                call.counts.append(name)

    def resolution(self, arguments: List[Any]) -> Dict[str, float]:
        """Returns the least change that each weight can show."""
        found = {}
        for index, argument in self._roles.carried.items():
            if self._kinds.get(index, Kind.SLOTS) is not Kind.SLOTS:
                epsilon = _EPSILONS.get(self._roles.program.outputs[index].dtype, 0.0)
                found[self.names[index]] = epsilon and norm(arguments[argument]) * epsilon
        return found

    def learning_rates(self, arguments: List[Any]) -> Reading:
        rates = Rates(self._roles, arguments)
        weights = (index for index, kind in self._kinds.items() if kind is Kind.UPDATE)
        return {
            Kind.LEARNING_RATE: {self.names[index]: rates.of_result(index) for index in weights}
        }

    def _read_output(self, reading: Reading, index: int, value: Any, shard_size: int) -> None:
        name, kind = self.names[index], self._kinds[index]
        is_stacked = self._is_stacked(value)
        is_spread = value.shape[:1] == (self._devices,) != (1,) and self._roles.program.is_manual
        if is_stacked and are_alike(value):
            value, is_spread = value[0], False
            self._call.copied_sizes[name] = value.size
        elif is_spread:
            reading[Kind.REPLICA_MEAN][name] = sketch(value.mean(0, dtype=np.float64))
        if is_stacked and is_spread:
            axis = _axis_of(value.shape[1:], shard_size)
            if axis is None or kind is Kind.GRADIENT:
                return
            value = np.concatenate(list(value), axis)
        if kind is Kind.OUTPUTS and value.size == 1:
            kind = Kind.LOGS
        if kind is not Kind.OUTPUTS or not self._roles.repeats_gradient(index):
            reading[kind][name] = sketch(value)
            self._call.result_sizes.setdefault(name, value.size)

    def _is_stacked(self, value: Any) -> bool:
        return self._is_pmap and bool(np.ndim(value)) and len(value) == self._devices

    def _copies(self, result: Any, value: Any) -> Any:
        """Returns what the devices hold of one part of the result, which should be the same."""
        if self._is_stacked(value):
            return value
        shards = getattr(result, "addressable_shards", ()) if self._roles.program.is_manual else ()
        first = next((shard.index for shard in shards), None)
        return [as_array(shard.data) for shard in shards if shard.index == first] or [value]


def _axis_of(shape: Any, length: int) -> Optional[int]:
    return list(shape).index(length) if length in shape else None
