"""Gives every shard the same random numbers, and one device those numbers once for each shard.

A step in which each device draws for itself could not be compared otherwise. The random ops are
replaced in the traced program, where they ask Python at run time which numbers to give.
"""

import collections
import functools
import importlib
import sys
import zlib
from typing import Any, Dict, List, Optional, Tuple

import numpy as np

from replicheck_probe._check.drivers.jax_loop.program import Node, Program, inner_jaxprs
from replicheck_probe._check.trace import RandomOp, SourceLine

# What a random op gives: its own numbers, the same for each shard, or one number everywhere.
REAL, MATCHED, FIXED = range(3)
_Stream = Tuple[int, int, List[int]]  # an op's number, its seed, and its shape in the first run


class MatchedRandomNumbers:
    def __init__(self) -> None:
        self.mode = MATCHED
        self._keys: Dict[int, List[Any]] = collections.defaultdict(list)
        self._sizes: Dict[int, int] = {}
        self._sources: Dict[int, Optional[SourceLine]] = {}

    def compile(self, program: Program, shapes: List[List[int]]) -> Any:
        """Returns the program as a function. `shapes` has those of the first run's random ops."""
        jax = sys.modules["jax"]
        sources = [op.source for op in replaceable(program)]
        self._sources.update(enumerate(sources))
        # By the line, since a row may be in another microbatch on other devices.
        lines = (source and source.code for source in sources)
        seeds = (zlib.crc32(str(line).encode()) for line in lines)
        streams = list(zip(range(len(shapes)), seeds, shapes))
        closed = self._rewritten(program.closed, streams[::-1])
        if [eqn.primitive.name for eqn in closed.jaxpr.eqns] != ["xla_pmap"]:
            return jax.jit(functools.partial(jax.core.eval_jaxpr, closed.jaxpr, closed.consts))
        # The older `pmap` raises inside `jit` if it has typed keys, so it is made anew instead.
        (eqn,) = closed.jaxpr.eqns
        options = {n: eqn.params[n] for n in ("axis_name", "in_axes", "out_axes", "devices")}
        body = functools.partial(jax.core.eval_jaxpr, eqn.params["call_jaxpr"], ())
        mapped = jax.pmap(lambda *leaves: tuple(body(*leaves)), **options)
        jaxpr = closed.jaxpr.replace(eqns=[_as_a_call(eqn, mapped)])
        return functools.partial(jax.core.eval_jaxpr, jaxpr, closed.consts)

    def take(self) -> List[RandomOp]:
        """Says how many different numbers each op has given since the last call of this."""
        found = []
        for number, calls in sorted(self._keys.items()):
            keys = [key.tobytes() for call in calls for key in call.reshape(-1, call.shape[-1])]
            distinct, source = len(set(keys)), self._sources[number]
            count = distinct * self._sizes[number]
            found.append(RandomOp(str(number), source, distinct < len(keys), False, count))
        self._keys.clear()
        return found

    def _rewritten(self, closed: Any, left: List[_Stream]) -> Any:
        """Replaces the random ops, which it meets in the order in which `Program` lists them."""
        jaxpr, eqns, before = getattr(closed, "jaxpr", closed), [], len(left)
        for eqn in jaxpr.eqns:
            if eqn.primitive.name == "random_bits":
                draw = functools.partial(self._draw, eqn, [left.pop() for _ in eqn.outvars])
                eqn = _as_a_call(eqn, draw)
            elif eqn.primitive.name != "while" and any(inner_jaxprs(eqn)):
                params = {key: self._in_param(value, left) for key, value in eqn.params.items()}
                eqn = eqn.replace(params=params)
            eqns.append(eqn)
        if len(left) == before:
            return closed
        jaxpr, is_open = jaxpr.replace(eqns=eqns), jaxpr is closed
        return jaxpr if is_open else closed.replace(jaxpr=jaxpr)

    def _in_param(self, value: Any, left: List[_Stream]) -> Any:
        if type(value) is tuple:
            return tuple(self._in_param(item, left) for item in value)
        return self._rewritten(value, left) if hasattr(value, "eqns") else value

    def _draw(self, eqn: Any, streams: List[_Stream], key: Any) -> Any:
        jax, number = sys.modules["jax"], streams[0][0]
        reals = jax.tree_util.tree_leaves(eqn.primitive.bind(key, **eqn.params))

        def ask(key_data: Any) -> Any:
            self._keys[number].append(np.array(key_data))
            self._sizes[number] = int(np.prod(eqn.params["shape"]))
            return np.int32(self.mode)

        answer = jax.ShapeDtypeStruct((), np.int32)
        mode = jax.pure_callback(ask, answer, jax.random.key_data(key))
        drawn = []
        for (_, seed, period), real in zip(streams, reals):
            quarter = real.dtype.type(1 << (8 * real.dtype.itemsize - 2))
            matched = _bits(seed, period, real.shape, real.dtype)
            drawn.append(jax.numpy.where(mode == FIXED, quarter, matched))
        return drawn


def replaceable(program: Program) -> List[Node]:
    """The random ops but those that may repeat until a number is accepted."""
    return [
        op
        for op in program.random_ops
        if op.op == "random_bits" and all(eqn.primitive.name != "while" for eqn in op.eqns)
    ]


def can_be_matched(program: Program, shapes: List[List[int]]) -> bool:
    """Whether each row can get the same numbers. It cannot where a shard's rows are shuffled."""
    draws = replaceable(program)
    shuffles = (node.inputs[0] for node in program.nodes if node.op == "sort")
    return (
        draws == program.random_ops
        and [len(draw.shape) for draw in draws] == [len(shape) for shape in shapes]
        and set(draws).isdisjoint(shuffles)
        and not any(
            own % max(first, 1)
            for draw, shape in zip(draws, shapes)
            for own, first in zip(draw.shape, shape)
        )
    )


def _bits(seed: int, period: List[int], shape: Tuple[int, ...], dtype: Any) -> Any:
    """Hashes each place, which repeats after `period`. No release of JAX changes these numbers."""
    jax = sys.modules["jax"]
    bits = jax.numpy.full(shape, np.uint32(seed), np.uint32)
    for axis in [*range(len(shape)), None]:
        if axis is not None:
            place = jax.lax.broadcasted_iota(np.uint32, shape, axis)
            bits += place % np.uint32(max(period[axis], 1))
        for shift in (16, 15):
            bits = (bits ^ (bits >> shift)) * np.uint32(0x9E3779B1)
    wide = bits.astype(dtype) << 32 if np.dtype(dtype).itemsize == 8 else 0
    return (bits ^ (bits >> 16)).astype(dtype) | wide


def _as_a_call(eqn: Any, function: Any) -> Any:
    params = {"function": function, "avals": tuple(var.aval for var in eqn.outvars)}
    return eqn.replace(primitive=_primitive(), params=params)


@functools.lru_cache(maxsize=None)
def _primitive() -> Any:
    """An operation that stands for the function in its parameters."""

    def call(*operands: Any, function: Any, avals: Any) -> Any:
        return function(*operands)

    jax = sys.modules["jax"]
    mlir = importlib.import_module("jax.interpreters.mlir")
    primitive = type(jax.lax.add_p)("replicheck_call")
    primitive.multiple_results = True
    primitive.def_impl(call)
    primitive.def_abstract_eval(lambda *operands, function, avals: avals)
    mlir.register_lowering(primitive, mlir.lower_fun(call, multiple_results=True))
    return primitive
