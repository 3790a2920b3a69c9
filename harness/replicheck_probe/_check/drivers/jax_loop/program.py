"""A traced JAX function as one flat list of operations, with those of inner functions inlined."""

import sys
from typing import Any, Dict, Iterable, Iterator, List, Optional, Set, Tuple

import numpy as np

from replicheck_probe._check.script.user_code import definition_at, is_library, with_callers
from replicheck_probe._check.trace import SourceLine

MANUAL = ("shard_map", "xla_pmap")  # inside these, each device runs the code on its own shard


class Node:
    """One value. `op` is a primitive, or input, constant, enter, leave, loop or branch."""

    def __init__(self, op: str, inputs: List["Node"], aval: Any, eqns: Tuple[Any, ...]) -> None:
        self.op = op
        self.inputs = inputs
        self.shape: Tuple[int, ...] = tuple(getattr(aval, "shape", ()))
        self.dtype = str(getattr(aval, "dtype", ""))
        self.eqns = eqns  # its own equation, and those around it, from the outermost
        self.value: Optional[float] = None  # of a constant that is one number
        self.is_backward = any(map(_is_backward, eqns))
        # If it is a function's argument, or a slice of one: which, and how many axes it has lost.
        self.origin: Optional[Tuple[int, int]] = None

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def source(self) -> Optional[SourceLine]:
        """The user's innermost line that made it."""
        frames = (frame for eqn in reversed(self.eqns) for frame in _own_frames(eqn))
        return with_callers([(frame.file_name, frame.line_num, _name(frame)) for frame in frames])


class Program:
    def __init__(self, closed: Any) -> None:
        self.closed = closed
        self.nodes: List[Node] = []  # each after its inputs
        self.split_axes: Dict[int, int] = {}  # the arguments that it shards itself, and along what
        self.scanned: Set[int] = set()  # those whose first axis a scan runs along
        self.is_manual = False
        self.inputs = [self._add("input", [], var.aval, ()) for var in closed.jaxpr.invars]
        for index, node in enumerate(self.inputs):
            node.origin = (index, 0)
        self.outputs = self._inline(closed, self.inputs, ())
        self.random_ops = [
            node for node in self.nodes if node.op in ("random_bits", "random_gamma")
        ]

    @property
    def form(self) -> Tuple[Tuple[str, Optional[float]], ...]:
        """What two traces of the same code have in common."""
        return tuple((node.op, node.value) for node in self.nodes)

    def after(self, starts: Iterable[Node]) -> Set[Node]:
        """Returns these nodes, and all that depend on them."""
        found = set(starts)
        for node in self.nodes:
            if not found.isdisjoint(node.inputs):
                found.add(node)
        return found

    def before(self, ends: Iterable[Node]) -> Set[Node]:
        """Returns these nodes, and all that they depend on."""
        found = set(ends)
        for node in reversed(self.nodes):
            if node in found:
                found.update(node.inputs)
        return found

    def function(self) -> Optional[SourceLine]:
        """The user's outermost function in it. None for a library's."""
        for node in self.nodes:
            for eqn in node.eqns:
                for frame in reversed(_own_frames(eqn)):
                    return definition_at(frame.file_name, frame.function_start_line, _name(frame))
        return None

    def _add(self, op: str, inputs: List[Node], aval: Any, eqns: Tuple[Any, ...]) -> Node:
        self.nodes.append(Node(op, inputs, aval, eqns))
        return self.nodes[-1]

    def _constant(self, aval: Any, value: Any, eqns: Tuple[Any, ...]) -> Node:
        node = self._add("constant", [], aval, eqns)
        if value is not None and not node.shape and node.dtype.startswith(("float", "int", "bf")):
            node.value = float(value)
        return node

    def _inline(self, closed: Any, inputs: List[Node], around: Tuple[Any, ...]) -> List[Node]:
        jaxpr = getattr(closed, "jaxpr", closed)
        known = dict(zip(jaxpr.invars, inputs))
        values = getattr(closed, "consts", None) or [None] * len(jaxpr.constvars)
        for var, value in zip(jaxpr.constvars, values):
            known[var] = self._constant(var.aval, value, around)

        def node_of(atom: Any, eqns: Tuple[Any, ...]) -> Node:
            return (
                self._constant(atom.aval, atom.val, eqns) if hasattr(atom, "val") else known[atom]
            )

        for eqn in jaxpr.eqns:
            eqns = (*around, eqn)
            operands = [node_of(atom, eqns) for atom in eqn.invars]
            self._note_shardings(eqn, operands)
            known.update(zip(eqn.outvars, self._results(eqn, operands, eqns)))
        return [node_of(atom, around) for atom in jaxpr.outvars]

    def _results(self, eqn: Any, operands: List[Node], eqns: Tuple[Any, ...]) -> List[Node]:
        name, bodies = eqn.primitive.name, list(inner_jaxprs(eqn))
        if name == "cond":
            ends = zip(*(self._inline(body, operands[1:], eqns) for body in bodies))
            pairs = zip(ends, eqn.outvars)
            return [self._add("branch", list(end), var.aval, eqns) for end, var in pairs]
        if name == "while":
            bodies, operands = [eqn.params["body_jaxpr"]], operands[eqn.params["cond_nconsts"] :]
        jaxpr: Any = getattr(bodies[0], "jaxpr", bodies[0]) if len(bodies) == 1 else None
        if not bodies and _is_collective_of_a_nest(eqn):
            return [self._add(name, [o], var.aval, eqns) for o, var in zip(operands, eqn.outvars)]
        counts = jaxpr and (len(jaxpr.invars), len(jaxpr.outvars))
        if counts != (len(operands), len(eqn.outvars)) or name.startswith(("scatter", "reduce")):
            return [self._add(name, operands, var.aval, eqns) for var in eqn.outvars]
        if name not in (*MANUAL, "scan"):
            return self._inline(bodies[0], operands, eqns)
        self.is_manual |= name in MANUAL
        first, last = ("enter", "leave") if name in MANUAL else ("loop", "loop")
        entered = [self._add(first, [o], v.aval, eqns) for o, v in zip(operands, jaxpr.invars)]
        for node, outer in zip(entered, operands):
            if outer.origin:
                lost = len(outer.shape) - len(node.shape)
                node.origin = (outer.origin[0], outer.origin[1] + lost)
                if lost and name == "scan":
                    self.scanned.add(outer.origin[0])
        results = self._inline(bodies[0], entered, eqns)
        return [self._add(last, [r], var.aval, eqns) for r, var in zip(results, eqn.outvars)]

    def _note_shardings(self, eqn: Any, operands: List[Node]) -> None:
        """Notes along which axes an operation splits arguments. Each has its own name for that."""
        for key, value in eqn.params.items():
            if key in ("sharding", "dst_sharding"):
                value = [value]
            elif key not in ("in_specs", "in_names", "in_axes", "in_shardings", "devices"):
                continue
            for operand, how in zip(operands, value or ()):
                axis = split_axis(how)
                if operand.origin and axis is not None:
                    self.split_axes.setdefault(operand.origin[0], axis + operand.origin[1])


def split_axis(how: Any) -> Optional[int]:
    """The first axis that a sharding, a PartitionSpec, or their older forms split."""
    if isinstance(how, int):
        return how
    if isinstance(how, dict):
        return min(how, default=None)
    spec = getattr(how, "spec", how)
    if not isinstance(spec, sys.modules["jax"].sharding.PartitionSpec):
        return None
    return next((axis for axis, names in enumerate(spec) if isinstance(names, (str, tuple))), None)


def inner_jaxprs(eqn: Any) -> Iterator[Any]:
    for value in eqn.params.values():
        for item in value if isinstance(value, (tuple, list)) else [value]:
            if hasattr(item, "eqns"):
                yield item


def _is_collective_of_a_nest(eqn: Any) -> bool:
    """Whether it treats several arrays, each by itself, as `psum` does in older releases."""
    is_collective = "axes" in eqn.params or "axis_name" in eqn.params
    return is_collective and len(eqn.invars) == len(eqn.outvars)


def _is_backward(eqn: Any) -> bool:
    """Whether a gradient made it. A scope of the user's may have the same name."""
    scopes = eqn.source_info.name_stack.stack
    return any((type(scope).__name__, scope.name) == ("Transform", "transpose") for scope in scopes)


def _own_frames(eqn: Any) -> List[Any]:
    """The user's frames that made an equation, from the innermost, and inside the function.

    Older releases keep the frames outside it too, which for a cached function are another call's.
    """
    found = []
    for frame in getattr(eqn.source_info.traceback, "frames", ()):
        if frame.function_name.startswith("trace_to_jaxpr"):
            break
        if not is_library(frame.file_name):
            found.append(frame)
    return found


def _name(frame: Any) -> str:
    """A lambda or a comprehension counts as the function around it, where the release tells."""
    parts = str(frame.function_name).split(".")
    return next((part for part in reversed(parts) if not part.startswith("<")), parts[-1])
