"""Finds the user's line in TensorFlow's own stacks, which see through AutoGraph's rewriting."""

from typing import Any, Optional, Set, Tuple

from replicheck_probe._check.script.user_code import is_library, with_callers
from replicheck_probe._check.trace import SourceLine
from replicheck_probe._frameworks.private.tensorflow import EXTRACT_STACK


def traced_source() -> Optional[SourceLine]:
    """Returns the user's innermost line on this thread."""
    return own_source(EXTRACT_STACK.load()(), set())


def own_source(frames: Any, outside: Set[Tuple[str, int]]) -> Optional[SourceLine]:
    """Returns the user's innermost line among the frames, but for the files and lines `outside`."""
    chain = ((frame.filename, frame.lineno, frame.name) for frame in reversed(list(frames)))
    return with_callers([at for at in chain if not is_library(at[0]) and at[:2] not in outside])
