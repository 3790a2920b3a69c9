"""Reads and edits Python source by its syntax tree, so that the rest stays as it was typed."""

import ast
import importlib.util
import itertools
from collections.abc import Iterator
from pathlib import Path

from replicheck.support.errors import BadInput
from replicheck.support.paths import display_path

MAX_BYTES = 1 << 20


class ParsedScript:
    """A parsed script. Edits are collected, and `edited` applies them all."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tree = ast.parse(text)
        self._bytes = text.encode()  # the tree's columns count these
        self._line_starts = [
            0,
            *itertools.accumulate(map(len, self._bytes.splitlines(keepends=True))),
        ]
        self._edits: list[tuple[int, int, bytes]] = []

    def replace(self, node: ast.stmt | ast.expr, text: str) -> None:
        self._edits.append((*self._span(node), text.encode()))

    def remove(self, statement: ast.stmt) -> None:
        """Removes the statement with its lines and comment.

        One that is indented or shares its line becomes `pass`.
        """
        start, end = self._span(statement)
        after = self._line_starts[statement.end_lineno or 0]
        if statement.col_offset or self._bytes[end:after].strip()[:1] not in (b"", b"#"):
            self.replace(statement, "pass")
        else:
            self._edits.append((start, after, b""))

    def insert_before(self, line: int, text: str) -> None:
        self._edits.append(
            (self._line_starts[line - 1], self._line_starts[line - 1], text.encode())
        )

    def segment(self, node: ast.stmt | ast.expr) -> str:
        """Returns the node's text as it was typed."""
        return self._bytes[slice(*self._span(node))].decode()

    def edited(self) -> str:
        result = bytearray(self._bytes)
        for start, end, text in sorted(self._edits, reverse=True):
            result[start:end] = text
        return result.decode()

    def imports(self) -> Iterator[str]:
        """Yields the top-level package of every import, even those inside functions."""
        for node in ast.walk(self.tree):
            yield from (name.partition(".")[0] for name in imported_by(node))

    def _span(self, node: ast.stmt | ast.expr) -> tuple[int, int]:
        """Returns the node's start and end, as offsets in bytes."""
        assert node.end_lineno is not None and node.end_col_offset is not None
        start = self._line_starts[node.lineno - 1] + node.col_offset
        return start, self._line_starts[node.end_lineno - 1] + node.end_col_offset


def imported_by(node: ast.AST) -> list[str]:
    """Returns the modules that an import statement names, and nothing for another node."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module:
        return [node.module]
    return []


def read_source(path: Path) -> ParsedScript:
    """Reads and parses a script. Raises BadInput if it is too large or not Python."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BadInput(
                f"{display_path(path)}: is larger than the limit of {MAX_BYTES >> 20} MiB"
            )
        return ParsedScript(importlib.util.decode_source(path.read_bytes()).rstrip() + "\n")
    except OSError as error:
        raise BadInput(f"{display_path(path)}: cannot be read: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise BadInput(
            f"{display_path(path)}: is not a Python 3 script in UTF-8: {error}"
        ) from None


def local_modules(script: Path) -> dict[Path, ParsedScript]:
    """Finds the modules beside a script that it imports, each after those that it needs."""
    found: dict[Path, ParsedScript] = {}
    visited = {script}

    def follow(source: ParsedScript) -> None:
        for name in source.imports():
            package = script.with_name(name)
            for path in (*script.parent.glob(f"{name}.py"), *sorted(package.rglob("*.py"))):
                if path not in visited:
                    visited.add(path)
                    module = read_source(path)
                    follow(module)
                    found[path.relative_to(script.parent)] = module

    follow(read_source(script))
    return found
