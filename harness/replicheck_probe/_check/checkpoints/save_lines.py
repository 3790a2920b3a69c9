"""Finds the lines of the user's code that look like a save, so that none is passed over unsaid."""

import ast
import os
import re
import sys
from typing import Any, Dict, Iterator, List, NamedTuple, Set, Tuple

from replicheck_probe._check.script.request import ScriptRequest
from replicheck_probe._check.script.user_code import own_texts

_SAVES = re.compile(
    r"save(_\w*(weights|model|checkpoint|ckpt|pytree|pretrained|state|params)\w*)?"
    r"|tree_serialise_leaves|msgpack_serialize"
)
# These write other things too, so the call must name something that a checkpoint has.
_MAY_SAVE = re.compile(r"dumps?|savez\w*|save_file|export|to_bytes")
_OF_A_CHECKPOINT = re.compile(r"weight|param|state|model|ckpt|checkpoint", re.IGNORECASE)
_WRITES_ARRAYS = re.compile(r"^(np|numpy|jnp)\.")
_WRITES_OTHER_THINGS = re.compile(r"^(json|yaml|plt)\.|img|image|fig|anim", re.IGNORECASE)
_LIBRARY_NAMES = ("save", "save_weights", "save_model", "save_checkpoint")


class _SaveCall(NamedTuple):
    file: str
    lines: range
    called: str  # such as `manager.save`


class SaveLines:
    def __init__(self, request: ScriptRequest) -> None:
        self._request = request
        self._modules = -1
        self._read: Dict[str, List[_SaveCall]] = {}

    def unseen(self, seen: Set[str]) -> Dict[str, str]:
        """Returns those that have led to no known save, each with words for the report."""
        if self._modules != len(sys.modules):
            self._modules = len(sys.modules)
            for file, text in own_texts(self._request).items():
                if file not in self._read:
                    self._read[file] = list(_sites(file, text))
        return {
            f"{site.called}() at {site.file}:{site.lines[0]}": (
                "the shortened run did not come to this line, or it writes a format that the gate "
                "does not load"
            )
            for _, sites in sorted(self._read.items())
            for site in sites
            if seen.isdisjoint(f"{site.file}:{line}" for line in site.lines)
        }


def _sites(file: str, text: str) -> Iterator[_SaveCall]:
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError):
        return
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    for node in sorted((n for n in nodes if isinstance(n, ast.Call)), key=lambda n: n.lineno):
        called, words = _described(node)
        name = called.rpartition(".")[2]
        if name in defined and (name == called or name not in _LIBRARY_NAMES):
            continue  # the save inside it is found
        if _is_a_save(called, name, words):
            last = max(getattr(part, "lineno", 0) for part in ast.walk(node))
            lines = range(node.lineno, (getattr(node, "end_lineno", None) or last) + 1)
            yield _SaveCall(os.path.basename(file), lines, called)


def _is_a_save(called: str, name: str, words: str) -> bool:
    receiver = called[: -len(name)]
    if _WRITES_OTHER_THINGS.search(receiver) and not _OF_A_CHECKPOINT.search(receiver):
        return False
    if _SAVES.fullmatch(name) and not _WRITES_ARRAYS.match(called):
        return True
    return bool((name == "save" or _MAY_SAVE.fullmatch(name)) and _OF_A_CHECKPOINT.search(words))


def _described(call: ast.Call) -> Tuple[str, str]:
    """Returns the dotted name that is called, and all names and texts in the call."""
    parts: List[str] = []
    node: Any = call.func
    while isinstance(node, (ast.Attribute, ast.Call)):
        if isinstance(node, ast.Attribute):
            parts.insert(0, node.attr)
        node = node.value if isinstance(node, ast.Attribute) else node.func
    if isinstance(node, ast.Name):
        parts.insert(0, node.id)
    texts = (value for part in ast.walk(call) for _, value in ast.iter_fields(part))
    return ".".join(parts), " ".join(text for text in texts if isinstance(text, str))
