"""Builds the description of a step's operations, whatever the framework."""

from typing import Dict, List, Optional, Sequence

from replicheck_probe._check.trace import Graph, Op, SourceLine


def kinds_by_name(**names: str) -> Dict[str, str]:
    return {name: kind for kind, listed in names.items() for name in listed.split()}


class GraphBuilder:
    def __init__(self) -> None:
        self._ops: List[Op] = []
        self._sources: List[SourceLine] = []
        self._places: Dict[object, int] = {}  # in `_sources`, by file and line

    def add(
        self,
        name: str,
        kind: str,
        inputs: List[int],
        shape: Optional[Sequence[Optional[int]]],
        source: Optional[SourceLine],
        value: Optional[float] = None,
    ) -> int:
        """Adds an operation, and returns the number by which later ones name it as an input."""
        if kind == "select":  # it is one of its values, times a mask
            cases = self.add("cases", "add", inputs[1:], shape, source)
            kind, inputs = "multiply", [inputs[0], cases]
        place = source and self._places.setdefault((source.file, source.line), len(self._sources))
        if source and place == len(self._sources):
            self._sources.append(source)
        is_finite = value is not None and abs(value) < float("inf")
        self._ops.append(Op(name, kind, inputs, shape, place, value if is_finite else None))
        return len(self._ops) - 1

    def graph(self, results: Dict[str, int], power: int) -> Graph:
        return Graph(self._ops, self._sources, results, power)
