"""What a case's script imports. Runs inside a stack: Python 3.6+, the standard library and NumPy.

The three functions here are public; the modules beside this one are not.
"""

from typing import Any, List

from replicheck_probe import _state

__all__ = ["device_count", "devices", "record"]


def device_count() -> int:
    """How many devices this cell has. Outside the harness, 1."""
    return _state.cell.device_count if _state.cell else 1


def devices() -> List[Any]:
    """This cell's devices as its framework takes them: names for TensorFlow, objects for JAX."""
    if _state.cell is None or _state.cell.adapter is None:
        raise RuntimeError(
            "replicheck_probe.devices() works only in a variant that replicheck runs"
        )
    return _state.cell.adapter.devices()


def record(name: str, value: Any) -> None:
    """Keep a copy of a number or an array, to be held against the reference's of that name.

    A dict is recorded item by item, as `name/key`. Outside the harness this does nothing.
    """
    if _state.cell:
        _state.cell.values.add(name, value)
        if _state.cell.adapter:
            _state.cell.adapter.look()
