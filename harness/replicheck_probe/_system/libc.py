"""Calls the functions of the C library that Python has no wrapper for."""

import ctypes
import os
from typing import Any

_LIBRARY = ctypes.CDLL(None, use_errno=True)
_NO_NEW_PRIVILEGES = 38


def call(name: str, *arguments: Any) -> int:
    """Returns the function's result, or raises OSError if that is -1."""
    wide = (ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)
    result: int = getattr(_LIBRARY, name)(*wide)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


def give_up_new_privileges() -> None:
    """Turns setuid programs off for good, as seccomp and Landlock ask of any process."""
    call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
