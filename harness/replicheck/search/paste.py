"""Text as people paste it, and the two forms in which it is compared."""

import html
import re
import string
from functools import cached_property

# Colour codes: whole, spelled out by a notebook or a pager, or with the escape character lost.
_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|(?:\\x1b|\\u001b|\\033|\\e|\^\[|ESC|#x1B)?\[[\d;]+m")
_SPELLED_SPACE = re.compile(r"\\[nrt]|<br ?/?>")
_QUOTES = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\\'": "'", '\\"': '"'}
_NOT_LETTERS = bytes(set(range(128)) - set(string.ascii_letters.encode()))
_ERROR = re.compile(
    r"(?:Error|Exception|Warning)\b(?: \(see above for traceback\))?\s*:|\b(?:ERROR|error|fatal):"
    r"|Traceback \(|File \".*\", line|\.(?:cc|cpp|py):\d+|Check failed|core dumped|\[[\d?]+,"
)
_MAX_PLAIN_WORDS = 60


def letters(text: str) -> bytes:
    """Wrapped lines, lost quotes and other numbers all leave these as they were."""
    return text.encode("ascii", "ignore").translate(None, _NOT_LETTERS).lower()


class Paste:
    def __init__(self, text: str) -> None:
        text = _SPELLED_SPACE.sub(" ", html.unescape(_COLOUR.sub("", text.replace("\0", ""))))
        for typed, plain in _QUOTES.items():
            text = text.replace(typed, plain)
        self.line = " ".join(text.split())

    @cached_property
    def letters(self) -> bytes:
        return letters(self.line)

    @property
    def is_plain_words(self) -> bool:
        """A log shares words with every case, so only its errors may speak for it."""
        return self.line.count(" ") < _MAX_PLAIN_WORDS and not _ERROR.search(self.line)
