"""Finds the operation at which a step on N devices parts from the same step on one.

Two things are followed through the operations. A value is *partial* if a replica computed it from
its own rows and it has no rows itself, as a shard's mean has none. Its *power* says that it would
be N to that power times the value on one device, if all the shards were the same.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from replicheck.model.trace import Graph, Op, SourceLine


@dataclass(frozen=True)
class _Value:
    varies: bool = False  # between the replicas
    rows: int = 0  # how many of its axes grow with the shard
    power: int | None = 0  # None where it is not known
    since: int | None = None  # the user's line that gave it this power
    is_state: bool = False  # made of weights and constants alone, and of at least one weight

    @property
    def is_partial(self) -> bool:
        return self.varies and not self.rows


class Divergence:
    def __init__(self, several: Graph, one: Graph, devices: int, result: str | None) -> None:
        """`result` names the wrong value, which may or may not be among the graph's results."""
        self._graph, self._devices = several, devices
        on_one = dict(_by_place(one))
        self._values: list[_Value] = []
        for place, op in _by_place(several):
            self._values.append(self._value(op, on_one.get(place)))
        results = several.results
        self._ends = [results[result]] if result in results else list(results.values())
        self._leading = set(self._ends)
        for number in reversed(range(len(several.ops))):
            if number in self._leading:
                self._leading.update(several.ops[number].inputs)
        self._is_whole = result in results
        is_split = any(op.name == "enter" and op.kind == "combined" for op in several.ops)
        shards = (
            (place, op)
            for place, op in _by_place(several)
            if op.kind == "shard" and all(several.ops[item].kind == "state" for item in op.inputs)
        )
        # The powers hold only where the rows are split among all devices.
        self.is_tensor_parallel = is_split and not any(
            _size(on_one.get(place, op)) == devices * _size(op) for place, op in shards
        )

    def per_shard(self) -> SourceLine | None:
        """The first operation that uses a partial value where only the whole one would do."""
        found = [n for n, op in enumerate(self._graph.ops) if self._misuses_a_part(n, op)]
        first = [number for number in found if number in self._leading]
        if not (first or self._is_whole):
            first = [number for number in found if self._graph.ops[number].source is not None]
        return self._source(self._graph.ops[first[0]].source) if first else self._sum_of_rows()

    def _sum_of_rows(self) -> SourceLine | None:
        """A sum over the replicas of values with rows. Its result is the first to have a line."""
        is_found = False
        for op, value in zip(self._graph.ops, self._values, strict=True):
            is_found |= op.kind == "all_sum" and value.rows > 0
            if is_found and op.source is not None:
                return self._source(op.source)
        return None

    def not_reduced(self) -> SourceLine | None:
        """The last operation that adds a partial value to a weight, or to its optimizer's state."""
        for number, op in enumerate(self._graph.ops):
            inputs = [self._values[item] for item in op.inputs]
            is_update = op.kind == "add" and any(value.is_state for value in inputs)
            if number in self._leading and is_update and self._values[number].is_partial:
                return self._source(op.source)
        return None

    def scale(self) -> SourceLine | None:
        """The operation that gave a value the wrong power of N, which nothing then corrects."""
        if self.is_tensor_parallel:
            return self._added_on_each_device()
        for number in sorted(self._leading):
            op, value = self._graph.ops[number], self._values[number]
            inputs = [self._values[item] for item in op.inputs]
            if value.power is None and all(item.power is not None for item in inputs):
                right = self._graph.power if op.kind == "add" else 0
                wrong = [item.since for item in inputs if item.power != right]
                return self._source(next((s for s in wrong if s is not None), op.source))
        for end in (self._values[number] for number in self._ends):
            if end.power != self._graph.power:
                return self._source(end.since)
        return None

    def _added_on_each_device(self) -> SourceLine | None:
        """Where a whole weight is added to a device's part of a product, before the parts' sum."""
        parts: set[int] = set()
        mixed: dict[int, int | None] = {}  # such sums, each with its line
        for number, op in enumerate(self._graph.ops):
            before = next((mixed[item] for item in op.inputs if item in mixed), None)
            if op.kind == "all_sum" and before is not None:
                return self._source(before)
            if op.kind in ("all_sum", "combined"):
                parts.update([number] if op.name == "enter" else [])
            elif parts.intersection(op.inputs):
                parts.add(number)
                whole = (self._values[item] for item in op.inputs if item not in parts)
                if op.kind == "add" and any(value.is_state for value in whole):
                    mixed[number] = op.source
                elif op.kind in ("add", "linear") and before is not None:
                    mixed[number] = before
        return None

    def _misuses_a_part(self, number: int, op: Op) -> bool:
        inputs, value = [self._values[item] for item in op.inputs], self._values[number]
        if op.kind in ("all_sum", "combined", "backward", "size"):
            return False
        if op.kind == "multiply" and value.rows > 1:  # each row against each other of its shard
            return True
        if not any(item.is_partial for item in inputs):
            return False
        if op.kind == "multiply" and sum(item.varies for item in inputs) > 1:
            return True
        return bool(value.rows) or op.kind == "other" or (op.kind == "divide" and inputs[1].varies)

    def _value(self, op: Op, on_one: Op | None) -> _Value:
        inputs = [self._values[item] for item in op.inputs]
        most = max((item.rows for item in inputs), key=abs, default=0)
        rows = self._rows(op, on_one, most)
        varies = op.kind == "shard" or any(item.varies for item in inputs)
        if op.kind in ("all_sum", "combined", "size"):
            varies = op.kind == "all_sum" and rows > 0
        power = self._power(op, on_one, inputs, most - rows)
        is_state = op.kind == "state" or (not varies and any(item.is_state for item in inputs))
        value = _Value(varies, rows, power, op.source, is_state and op.kind != "all_sum")
        for item, number in zip(inputs, op.inputs, strict=True):
            is_constant = self._is_fixed(self._graph.ops[number])
            if item.since is not None and item.rows == rows and not is_constant:
                is_unchanged = item.power == power and (power or item.is_partial)
                is_worse = power and item.power and power / item.power > 1 and not item.varies
                if is_unchanged or is_worse:
                    return replace(value, since=item.since)
        if op.source is None:  # a library's operation passes the blame on
            return replace(
                value, since=next((i.since for i in inputs if i.since is not None), None)
            )
        return value

    def _rows(self, op: Op, on_one: Op | None, of_inputs: int) -> int:
        if op.kind == "shard":
            return 1
        if op.shape is None:
            return of_inputs
        if None in op.shape:
            is_square = op.name == "MatMul" and op.shape.count(None) == 2
            return 2 if is_square else int(of_inputs > 0)
        if on_one is None or on_one.shape is None or None in on_one.shape:
            return of_inputs if op.shape else 0
        return self._as_power(_size(on_one), _size(op)) or 0

    def _power(self, op: Op, on_one: Op | None, inputs: list[_Value], summed: int) -> int | None:
        powers = [item.power for item in inputs if item.power is not None]
        if len(powers) < len(inputs) or op.kind == "backward":
            return None
        match op.kind:
            case "constant":
                return self._as_power(op.value, on_one.value if on_one else None) or 0
            case "size":
                return -inputs[0].rows
            case "all_sum":
                return powers[0] + 1 if powers else 0
            case "linear" | "multiply":
                return sum(powers) - (summed if summed > 0 or not self._spreads(op) else 0)
            case "mean" | "combined" | "shard":
                return sum(powers[:1])
            case "divide":
                return powers[0] - powers[1]
            case "add":  # a constant that is added is mostly a zero, or an epsilon
                ops = (self._graph.ops[item] for item in op.inputs)
                terms = {p for p, item in zip(powers, ops, strict=True) if not self._is_fixed(item)}
                return terms.pop() if len(terms) == 1 else None if terms else 0
        return None if any(powers) else 0

    def _spreads(self, op: Op) -> bool:
        """Whether it has more rows than its inputs. Otherwise it adds up one value per device."""
        return all(self._values[item].rows >= 0 for item in op.inputs)

    def _is_fixed(self, op: Op) -> bool:
        while op.kind == "linear":
            op = self._graph.ops[op.inputs[0]]
        return op.kind == "constant"

    def _as_power(self, above: float | None, below: float | None) -> int | None:
        if not (above and below) or above / below < 0:
            return None
        power = math.log(above / below, self._devices)
        return round(power) if math.isclose(power, round(power), abs_tol=1e-3) else None

    def _source(self, number: int | None) -> SourceLine | None:
        return None if number is None else self._graph.sources[number]


def _by_place(graph: Graph) -> Iterator[tuple[tuple[object, ...], Op]]:
    """Gives each operation a key that it has on other devices too, where some are absent."""
    seen: Counter[tuple[object, ...]] = Counter()
    for op in graph.ops:
        source = None if op.source is None else graph.sources[op.source]
        key = (source and (source.file, source.line), op.name, op.shape and len(op.shape))
        seen[key] += 1
        yield (*key, seen[key]), op


def _size(op: Op) -> int:
    return math.prod(size or 0 for size in op.shape or ())
