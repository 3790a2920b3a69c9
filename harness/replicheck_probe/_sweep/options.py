"""Finds the values that an option of a function or a class can take."""

import inspect
import re
from typing import Any, Dict, Iterator, List, Sequence

_QUOTED = re.compile(r"""(?<!\w)["']([a-z][\w-]{1,24}|[A-Z]{2,3})["'](?!\w)""")
_MOST_VALUES = 12


def parameters(function: Any) -> List[inspect.Parameter]:
    """Those that have a name. A function whose signature cannot be read has none."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def documented_strings(function: Any, name: str) -> List[str]:
    """The quoted words in the docstring's paragraph on a parameter, as Python code."""
    paragraph = re.search(
        rf"^( +){name} ?:.*\n(?:(?:\1 +.*)?\n)*", (inspect.getdoc(function) or "") + "\n", re.M
    )
    words = _QUOTED.findall(paragraph.group()) if paragraph else []
    return [f'"{word}"' for word in list(dict.fromkeys(words))[:_MOST_VALUES]]


def other_values(
    function: Any, parameter: inspect.Parameter, table: Dict[str, Sequence[str]]
) -> Iterator[str]:
    """Yields each value worth trying beside the default, as Python code.

    The table overrules what the default and the docstring suggest. A value that the function
    refuses does no harm, since its program fails on one device.
    """
    default = parameter.default
    values: Sequence[str] = ()
    if parameter.name in table:
        values = table[parameter.name]
    elif isinstance(default, bool):
        values = [str(not default)]
    elif isinstance(default, float):
        values = [repr(default / 2 or 0.25)]
    elif default is None or isinstance(default, str):
        values = documented_strings(function, parameter.name)
    for value in values:
        if value.replace('"', "'") != repr(default):
            yield value
