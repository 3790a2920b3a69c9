"""The lines of the user's code around a finding's line, for the page."""

import contextlib
import tokenize
from dataclasses import dataclass

from pygments.lexers.python import PythonLexer
from pygments.token import Comment, String

from replicheck.check.script import Script
from replicheck.model.finding import Finding
from replicheck.support import secrets

_BEFORE, _AFTER = 4, 3
_BEFORE_AND_AFTER_A_DEF = 0, 12
_LONGEST = 200


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    is_faulty: bool


def lines_around(finding: Finding, script: Script) -> list[Line]:
    """Returns none if the file is gone, or has other code at that line than the run saw."""
    text, number = _text_of(finding, script), finding.line or 0
    lines = [line[:_LONGEST] for line in text.split("\n")]
    own = secrets.hide(lines[number - 1]) if 0 < number <= len(lines) else ""
    if not (own.strip() and finding.code and finding.code.startswith(own.strip())):
        return []
    before, after = _BEFORE_AND_AFTER_A_DEF if finding.located == "function" else (_BEFORE, _AFTER)
    shown = list(enumerate(secrets.hide(_without_texts(text)).splitlines(), 1))
    return [
        Line(n, own if n == number else line[:_LONGEST], n == number)
        for n, line in shown[max(0, number - 1 - before) : number + after]
    ]


def _text_of(finding: Finding, script: Script) -> str:
    for cell in script.notebook:
        if (finding.file or "").endswith(f".ipynb, cell {cell.number}"):
            return cell.source
    with (
        contextlib.suppress(OSError, SyntaxError, ValueError),
        tokenize.open(script.folder / (finding.file or "")) as file,
    ):
        return file.read()
    return ""


def _without_texts(code: str) -> str:
    """Leaves out strings and comments. A page is passed on, and one of them may hold a secret."""
    parts: list[str] = []
    for _, kind, text in PythonLexer().get_tokens_unprocessed(code):
        if kind in String and parts[-1:] != ['"…"']:
            parts.append('"…"')
        if kind not in String and kind not in Comment:
            parts.append(text.replace("\f", ""))
        elif lines := text.count("\n"):
            parts.append("\n" * lines)
    return "".join(parts)
