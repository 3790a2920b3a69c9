"""What a script gets from `jit` and its like, so that its calls can be watched."""

import functools
import types
from typing import Any, Callable, Dict

from replicheck_probe._check.drivers.jax_loop.call import CompiledFunction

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
        return getattr(object.__getattribute__(self, "_function").real, name)

    def __reduce__(self) -> Any:
        return _itself, (self._function.real,)

    def __deepcopy__(self, memo: Any) -> "StandIn":
        return self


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
