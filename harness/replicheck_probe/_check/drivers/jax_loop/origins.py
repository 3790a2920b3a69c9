"""Remembers which line of the script's made an array, so that a finding can point there."""

import contextlib
import sys
import weakref
from typing import Any, Dict, Iterable, Optional, Tuple

from replicheck_probe._check.script.user_code import calling_source
from replicheck_probe._check.trace import SourceLine
from replicheck_probe._hooks.patching import patch

_PLACING = (
    "device_put device_put_sharded device_put_replicated make_array_from_callback "
    "make_array_from_single_device_arrays make_array_from_process_local_data"
)
_MOST_ARRAYS = 20000


class Origins:
    def __init__(self) -> None:
        self._sources: Dict[int, Tuple[Any, SourceLine]] = {}

    def watch(self, jax: Any) -> None:
        def place(real: Any, *arguments: Any, **keywords: Any) -> Any:
            result = real(*arguments, **keywords)
            if len(self._sources) < _MOST_ARRAYS:
                given = jax.tree_util.tree_leaves(arguments[:1])
                self.note(result, self.of(given) or calling_source())
            return result

        for name in _PLACING.split():
            if name in vars(jax):  # a script cannot call one that its release lacks
                patch(jax, name, place)

    def note(self, nest: Any, source: Optional[SourceLine]) -> None:
        if source and len(self._sources) < _MOST_ARRAYS:
            for leaf in sys.modules["jax"].tree_util.tree_leaves(nest):
                with contextlib.suppress(TypeError):  # a plain number
                    self._sources[id(leaf)] = weakref.ref(leaf), source

    def of(self, leaves: Iterable[Any]) -> Optional[SourceLine]:
        """Returns the line that made the first of these arrays for which it is known."""
        known = ((leaf, self._sources.get(id(leaf))) for leaf in leaves)
        return next((entry[1] for leaf, entry in known if entry and entry[0]() is leaf), None)
