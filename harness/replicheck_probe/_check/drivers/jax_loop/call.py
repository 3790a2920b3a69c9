"""One call of a compiled JAX function, with its arguments as a flat list of arrays."""

import contextlib
import functools
import inspect
import sys
from typing import Any, Dict, Hashable, List, Tuple

import numpy as np

from replicheck_probe._check.drivers.jax_loop.program import Program
from replicheck_probe._check.script.user_code import is_library
from replicheck_probe._runner.values import key_name


class CompiledFunction:
    """What the script got from `jit`, `pmap` or `shard_map`, with what it gave them."""

    def __init__(self, real: Any, plain: Any, options: Dict[str, Any], is_pmap: bool) -> None:
        self.real = real
        self.plain = plain
        self.is_pmap = is_pmap
        self.parameters = _parameters(plain)
        numbers = options.get("static_argnums", options.get("static_broadcasted_argnums"))
        self._static = {*_listed(numbers), *_listed(options.get("static_argnames"))}
        self.was_called = False
        self.draws_apart = False  # each device draws numbers of its own in it
        self.is_eager = False  # it is from `grad`, and runs its Python code at each call
        self.steps: Dict[Hashable, Any] = {}  # by a call's `key`; None for one that is no step

    def is_static(self, place: Any, count: int) -> bool:
        """Whether the argument at a position, or with a keyword, is static in a call."""
        names = {place, place - count} if isinstance(place, int) else {place}
        for position, name in enumerate(self.parameters):
            if place in (position, name):
                names |= {position, name}
        return not self._static.isdisjoint(names)


class JaxCall:
    def __init__(
        self, function: CompiledFunction, arguments: Any, keywords: Dict[str, Any]
    ) -> None:
        self.function = function
        # The script's own limit on moves between devices. replicheck lifts it for its own work.
        self.transfer_guard = sys.modules["jax"].config.jax_transfer_guard_device_to_device
        self._count = len(arguments)
        given = [*enumerate(arguments), *sorted(keywords.items())]
        self._static = [pair for pair in given if function.is_static(pair[0], self._count)]
        self._dynamic = [pair for pair in given if not function.is_static(pair[0], self._count)]
        self.leaves, self._tree = _trees().tree_flatten([value for _, value in self._dynamic])

    @property
    def key(self) -> Hashable:
        """What the calls have in common that run the same code."""
        return (*self._static, *(place for place, _ in self._dynamic), self._tree)

    @property
    def shapes(self) -> Tuple[Tuple[int, ...], ...]:
        return tuple(np.shape(leaf) for leaf in self.leaves)

    def given(self, leaves: Any, with_static: bool = True) -> Tuple[Any, Dict[str, Any]]:
        """Returns the arguments and the keywords that hold these arrays."""
        values = _trees().tree_unflatten(self._tree, leaves)
        dynamic = zip((place for place, _ in self._dynamic), values)
        given: Dict[Any, Any] = dict([*self._static * with_static, *dynamic])
        return [given.pop(place) for place in range(self._count) if place in given], given

    def with_leaves(self, *leaves: Any) -> Any:
        """Calls the real function."""
        arguments, keywords = self.given(leaves)
        return self.function.real(*arguments, **keywords)

    def without_arrays(self) -> "JaxCall":
        """Returns a call of the same shapes that keeps no array alive."""
        blanks = [np.broadcast_to(False, shape) for shape in self.shapes]
        return JaxCall(self.function, *self.given(blanks))

    def like(self, function: CompiledFunction, arguments: Any, keywords: Any) -> Any:
        """Returns the call with these arguments, which lack the static ones, if they fit."""
        leaves, tree = _trees().tree_flatten([*arguments, *(keywords[k] for k in sorted(keywords))])
        fits = tree == self._tree and tuple(map(np.shape, leaves)) == self.shapes
        return JaxCall(function, *self.given(leaves)) if fits else None

    def trace(self, leaves: List[Any]) -> Tuple[Program, Any]:
        """Returns the program for such arguments, and the shapes of its results as their nest."""
        anew = functools.partial(self.with_leaves)  # JAX keeps the trace of a function it has seen
        closed, results = sys.modules["jax"].make_jaxpr(anew, return_shape=True)(*leaves)
        return Program(closed), results

    def places(self) -> List[Any]:
        """Returns for each array the position or the keyword of the argument that holds it."""
        return [place for place, value in self._dynamic for _ in _trees().tree_leaves(value)]

    def names(self) -> List[str]:
        """The path of each array, from the name of its parameter."""
        own = _paths(self._dynamic, self.function.parameters)
        as_given = {id(leaf): name for name, leaf in reversed(_as_the_user_gave_them())}
        return [as_given.get(id(leaf), name) if np.ndim(leaf) else name for name, leaf in own]


def result_names(results: Any) -> List[str]:
    return [name for name, _ in _paths([("result", results)], [])]


def _as_the_user_gave_them() -> List[Tuple[str, Any]]:
    """Names the arrays as the user's call had them, before Flax NNX or Equinox flattened them."""
    frame: Any = sys._getframe()
    while frame.f_back and is_library(frame.f_back.f_code.co_filename):
        frame = frame.f_back
    given = frame.f_locals
    if "replicheck_probe" in frame.f_code.co_filename or not isinstance(given.get("args"), tuple):
        return []
    parameters = _parameters(given.get("self", given.get("f")))
    with contextlib.suppress(Exception):  # the names are then JAX's, which are only less clear
        return _paths([*enumerate(given["args"]), *given.get("kwargs", {}).items()], parameters)
    return []


def _paths(arguments: List[Tuple[Any, Any]], parameters: List[str]) -> List[Tuple[str, Any]]:
    found = []
    for place, value in arguments:
        if isinstance(place, int):
            place = parameters[place] if place < len(parameters) else f"argument{place}"
        for path, leaf in _trees().tree_flatten_with_path(value)[0]:
            parts = list(map(key_name, path))
            parts = parts[:-1] if parts[-1:] in (["value"], ["raw_value"]) and parts[1:] else parts
            found.append(("/".join([place, *parts]), leaf))
    return found


def _parameters(function: Any) -> List[str]:
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _listed(given: Any) -> List[Any]:
    return [given] if isinstance(given, (int, str)) else list(given or ())


def _trees() -> Any:
    return sys.modules["jax"].tree_util
