"""Finds the literal text that every match of a regular expression must contain."""

import re
from collections.abc import Iterator
from itertools import islice, product

GAP = "\0"

_MAX_FORMS = 64
_PIECE = re.compile(
    r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|(?:[*+?]|\{\d*,?\d*\})[?+]?"
    r"|\(\?[aiLmsux]+\)|\((?:\?(?:[aiLmsux-]*:|<?[=!]|>|P<\w+>))?|.",
    re.DOTALL,
)
_REPEAT = re.compile(r"[*+?]|\{\d*,?\d*\}")
_AT_LEAST_ONCE = re.compile(r"\+|\{0*[1-9]")


def literal_texts(pattern: str) -> list[str]:
    """One text for each way through its alternatives, with GAP where it leaves the text open."""
    return _alternatives(iter(_PIECE.findall(pattern)))


def _alternatives(pieces: Iterator[str]) -> list[str]:
    """Reads pieces up to the end of the current group, and returns the group's texts."""
    branches: list[list[list[str]]] = [[]]
    for piece in pieces:
        atoms = branches[-1]
        if piece == ")":
            break
        if piece == "|":
            branches.append([])
        elif _REPEAT.match(piece) and atoms:
            kept = atoms[-1] if _AT_LEAST_ONCE.match(piece) else [""]
            atoms[-1] = [form + GAP for form in kept]
        elif piece.startswith("(") and not piece.endswith(")"):
            inner = _alternatives(pieces)
            atoms.append([GAP] if piece.endswith("!") else inner)
        else:
            atoms.append([_literal(piece)])
    return ["".join(parts) for atoms in branches for parts in islice(product(*atoms), _MAX_FORMS)]


def _literal(piece: str) -> str:
    if piece in ("^", "$") or piece.startswith("("):
        return ""
    if piece.startswith("\\"):
        escaped = piece[1]
        if escaped in "snt":
            return " "
        return GAP if escaped.isalnum() else escaped
    return GAP if piece == "." or len(piece) > 1 else piece
