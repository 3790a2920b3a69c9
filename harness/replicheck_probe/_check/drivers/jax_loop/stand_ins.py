"""What a script gets from `jit` and its like, so that its calls can be watched."""

import copy
import functools
import sys
import types
from typing import Any, Callable, Dict

import numpy as np

from replicheck_probe._check.drivers.jax_loop.call import CompiledFunction, JaxCall

Handler = Callable[[CompiledFunction, Any, Dict[str, Any]], Any]


class StandIn:
    """Sends calls to a handler, and has all other attributes of the compiled function."""

    def __init__(self, function: CompiledFunction, handler: Handler) -> None:
        self._function, self._handler = function, handler
        functools.update_wrapper(self, function.real, updated=())

    def __call__(*arguments: Any, **keywords: Any) -> Any:  # a keyword may be named `self`
        self = arguments[0]
        return self._handler(self._function, arguments[1:], keywords)

    def __get__(self, owner: Any, kind: Any = None) -> Any:
        return self if owner is None else types.MethodType(self, owner)

    def __getattr__(self, name: str) -> Any:
        found = getattr(object.__getattribute__(self, "_function").real, name)
        if name not in ("lower", "trace"):
            return found

        def first_stage(*arguments: Any, **keywords: Any) -> _Stage:
            stage = found(*arguments, **keywords)
            return _Stage(stage, JaxCall(self._function, arguments, keywords), self._handler)

        return first_stage

    def __reduce__(self) -> Any:
        return _itself, (self._function.real,)

    def __deepcopy__(self, memo: Any) -> "StandIn":
        return self


class _Stage:
    """A function on its way through `trace`, `lower` and `compile`, or after the last."""

    def __init__(self, real: Any, example: JaxCall, handler: Handler) -> None:
        self._real, self._example, self._handler = real, example.without_arrays(), handler
        self._function = function = copy.copy(example.function)
        function.steps, function.real = {}, self._run

    def __getattr__(self, name: str) -> Any:
        found = getattr(object.__getattribute__(self, "_real"), name)
        if name not in ("lower", "compile"):
            return found
        return lambda *given, **named: _Stage(found(*given, **named), self._example, self._handler)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._real)

    def __call__(*arguments: Any, **keywords: Any) -> Any:
        self, arguments = arguments[0], arguments[1:]
        call = self._example.like(self._function, arguments, keywords)
        if call is None:
            return self._real(*arguments, **keywords)  # which says what is wrong with them
        self._example.function.was_called, jax = True, sys.modules["jax"]
        given = () if self._function.is_pmap else self._real.input_shardings  # pmap's has none
        shardings = jax.tree_util.tree_leaves(given)
        if len(shardings) == len(call.leaves):
            call.leaves = [
                jax.device_put(leaf, sharding) if isinstance(leaf, np.ndarray) else leaf
                for leaf, sharding in zip(call.leaves, shardings)
            ]
        return self._handler(self._function, *call.given(call.leaves))

    def _run(self, *arguments: Any, **keywords: Any) -> Any:
        """What is compiled cannot be traced, nor take another batch size. Its source can."""
        call, tracer = JaxCall(self._function, arguments, keywords), sys.modules["jax"].core.Tracer
        if call.shapes != self._example.shapes or any(isinstance(n, tracer) for n in call.leaves):
            return self._example.function.real(*arguments, **keywords)
        arguments, keywords = call.given(call.leaves, with_static=False)
        return self._real(*arguments, **keywords)


def transforming(stand_in: Callable[[CompiledFunction], Any], is_pmap: bool = False) -> Any:
    """Returns a handler for `jit` and its like. Without a function, they give a decorator."""

    def transform(real: Any, *arguments: Any, **options: Any) -> Any:
        plain = arguments[0] if arguments else options.get("fun", options.get("f"))
        if plain is None:
            return lambda function: transform(real, function, **options)
        return stand_in(CompiledFunction(real(*arguments, **options), plain, options, is_pmap))

    return transform


def _itself(function: Any) -> Any:
    return function
