"""Fills in `{devices}`, `{64//devices}` and their like in a script's arguments and variables."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from replicheck.support.errors import BadInput

COORDINATOR = "\0"  # the probe puts the address in its place, once it has reserved a port

_NUMBERS = ("devices", "processes", "rank")
_BRACES = re.compile(r"\{\{[^{}]*\}\}|\{([\w\s.+*/%()-]{1,100})\}")
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, power: float(base) ** power,
}


class _NoPlaceholder(Exception):
    """The braces hold something else, which is left as it is."""


def fill(text: str, devices: int, processes: int = 1, rank: int = 0) -> str:
    """Returns the text for one process, or raises BadInput.

    >>> fill('--batch={64//devices} --config={"depth": 2}', devices=4)
    '--batch=16 --config={"depth": 2}'
    """
    values = {"devices": devices, "processes": processes, "rank": rank}

    def filled(match: re.Match[str]) -> str:
        names = set(re.findall(r"\b[A-Za-z_]\w*", match[1] or ""))
        if (match[1] or "").strip() == "coordinator":
            return COORDINATOR
        if not (names and names <= set(_NUMBERS)):
            return match[0]
        try:
            return f"{_value(ast.parse(match[1].strip(), mode='eval').body, values):.15g}"
        except (SyntaxError, _NoPlaceholder):
            return match[0]
        except ArithmeticError as error:
            where = ", ".join(f"{name} = {values[name]}" for name in sorted(names))
            raise BadInput(f"{match[0]} has no value with {where}: {error.args[-1]}") from None

    return _BRACES.sub(filled, text)


def asks_for_processes(text: str) -> bool:
    """Whether the text changes with the number of processes, or has their coordinator."""
    alone = fill(text, 12)
    return COORDINATOR in alone or alone != fill(text, 12, processes=12)


def _value(node: ast.AST, values: Mapping[str, int]) -> float:
    match node:
        case ast.Name(name):
            return values[name]
        case ast.Constant(int(number) | float(number)):
            return number
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand, values)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            result = _OPERATORS[type(op)](_value(left, values), _value(right, values))
            if isinstance(result, complex):
                raise ArithmeticError("it is the root of a negative number")
            return float(result)
    raise _NoPlaceholder
