"""Makes text from cases and logs safe to show."""


def printable(text: str) -> str:
    """Control characters spelled out, so that they steer no terminal and break no XML."""
    return "".join(
        c if c.isprintable() or c in "\n\t" else c.encode("unicode_escape").decode() for c in text
    )


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"
