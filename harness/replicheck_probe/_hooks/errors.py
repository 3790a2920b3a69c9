"""Keeps a fault in the probe's own code apart from a fault in the script or the framework."""

import contextlib
from typing import Callable, Iterator, List, NoReturn

_handlers: List[Callable[[Exception], NoReturn]] = []


class HookError(Exception):
    """The probe's own code failed."""


class Unsupported(Exception):
    """The script does something that replicheck cannot check. It is not the script's fault."""


def end_cell_with(handler: Callable[[Exception], NoReturn]) -> None:
    """Sets the function with which `own_code` ends the cell. Without one, `own_code` raises."""
    _handlers[:] = [handler]


@contextlib.contextmanager
def own_code(doing: str) -> Iterator[None]:
    """Ends the cell as an `error` if the block raises. Keep the script's own calls outside it.

    It ends at once, because an exception could be caught, or reworded by the framework.
    """
    try:
        yield
    except Exception as cause:
        if not _handlers:
            raise
        if isinstance(cause, Unsupported):
            _handlers[0](cause)
        error = HookError(
            f"replicheck's own code failed while {doing} ({type(cause).__name__}: {cause}). "
            "That says nothing about the script or the release; please report it"
        )
        error.__cause__ = cause
        _handlers[0](error)
