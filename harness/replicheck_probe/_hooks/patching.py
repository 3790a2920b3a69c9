"""The one way in which the probe replaces a framework's function, and reads its private names."""

import contextlib
import ctypes
import functools
import gc
import importlib
import inspect
import re
import sys
import types
from typing import Any, Callable, Dict, NamedTuple, Optional, Tuple

from replicheck_probe._hooks.errors import own_code

Handler = Callable[..., Any]  # takes the real function, and then the arguments of the call


def patch(owner: Any, name: str, handler: Handler) -> None:
    """Sends the calls of a function or a method to `handler`. A missing name ends the cell.

    >>> class Optimizer:
    ...     def apply(self, gradient):
    ...         return gradient
    >>> patch(Optimizer, "apply", lambda real, optimizer, gradient: real(optimizer, 2 * gradient))
    >>> Optimizer().apply(3)
    6
    """
    with own_code(f"adding its hook to {name}"):
        setattr(owner, name, wrap(getattr(owner, name), handler))


def patch_builtin(owner: Any, name: str, handler: Handler) -> None:
    """Patches a function such as `open`, which a class may hold without making a method of it."""
    setattr(owner, name, functools.partial(handler, getattr(owner, name)))


def patch_native_class(kind: type, name: str, handler: Handler) -> None:
    """Patches a class method of a class that is written in C, and so refuses `setattr`.

    The handler gets the class after the real method. A subclass in the class's place would fail
    `isinstance`.
    """
    (members,) = gc.get_referents(vars(kind))
    members[name] = classmethod(functools.partial(handler, members[name]))
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))


def patch_inherited(kind: type, name: str, handler: Handler) -> None:
    """Patches a method in the base class that defines it.

    Keras looks at which class has a method: it loads no optimizer if a subclass has `compile`.
    """
    patch(next((base for base in kind.__mro__ if name in vars(base)), kind), name, handler)


def patch_everywhere(owner: Any, name: str, handler: Handler) -> None:
    """Patches a function of Keras in each of the many modules that export it."""
    real = getattr(owner, name)
    replacement = wrap(real, handler)
    for module_name, names in loaded_modules().items():
        if "keras" in module_name and names.get(name) is real:
            setattr(sys.modules[module_name], name, replacement)


def loaded_modules() -> Dict[str, Dict[str, Any]]:
    """Returns the names in each module. A lazy one is not asked, since it may import or raise."""
    return {
        name: object.__getattribute__(module, "__dict__")
        for name, module in list(sys.modules.items())
        if issubclass(type(module), types.ModuleType)
    }


def wrap(real: Any, handler: Handler) -> Any:
    """Returns a function that looks like `real`, and calls `handler`."""

    @functools.wraps(real)
    def replacement(*arguments: Any, **keywords: Any) -> Any:
        return handler(real, *arguments, **keywords)

    vars(replacement)["autograph_info__"] = None  # so AutoGraph does not rewrite the handler
    with contextlib.suppress(TypeError, ValueError):  # a built-in function may have none
        vars(replacement)["__signature__"] = inspect.signature(real)  # Keras reads it
    return replacement


def arguments_by_name(real: Any, arguments: Any, keywords: Dict[str, Any]) -> Dict[str, Any]:
    """Returns the arguments of a call by their names, or raises the TypeError that it would."""
    given = dict(inspect.signature(real).bind(*arguments, **keywords).arguments)
    given.update(given.pop("kwargs", {}))
    return given


def release(version: str) -> Tuple[int, ...]:
    """Returns a version as numbers that can be compared, such as (2, 5, 0)."""
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


class PrivateName(NamedTuple):
    """A name that a framework does not document, with the releases that have it."""

    owner: str  # a module, or else the class of the objects that have the name
    name: str
    since: str
    before: Optional[str] = None

    def is_in(self, version: str) -> bool:
        is_gone = self.before is not None and release(version) >= release(self.before)
        return release(version) >= release(self.since) and not is_gone

    def of(self, holder: Any) -> Any:
        """Returns the attribute of an object. If the release has moved it, the cell ends."""
        with own_code(f"reading the private name {self.owner}.{self.name}"):
            return getattr(holder, self.name)

    def module(self) -> Any:
        with own_code(f"importing the private module {self.owner}"):
            return importlib.import_module(self.owner)

    def load(self) -> Any:
        """Returns the attribute of a module."""
        return self.of(self.module())
