"""Makes text from cases and logs safe to show."""

import re

# Control characters but for tab and newline, direction overrides, and what XML cannot hold.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Control characters spelled out, so that they steer no terminal and break no XML."""
    return _UNSAFE.sub(lambda found: found.group().encode("unicode_escape").decode(), text)


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"
