"""Keeps track of the layers, metrics and optimizers that a script makes, and of where it does."""

import weakref
from typing import Any, Dict, List, Optional

from replicheck_probe._check.keras.model_parts import optimizer_classes
from replicheck_probe._check.script.user_code import calling_source
from replicheck_probe._check.trace import SourceLine
from replicheck_probe._hooks.patching import Handler, patch_inherited

_created: Dict[str, Any] = {
    kind: weakref.WeakValueDictionary() for kind in ("layer", "metric", "optimizer")
}
_sources: Dict[int, Optional[SourceLine]] = {}


def watch(keras: Any) -> None:
    patch_inherited(keras.layers.Layer, "__init__", _noting("layer"))
    patch_inherited(keras.metrics.Metric, "__init__", _noting("metric"))
    patch_inherited(keras.Model, "compile", _noting(None))
    for kind in optimizer_classes(keras):
        patch_inherited(kind, "__init__", _noting("optimizer"))


def created(kind: str) -> List[Any]:
    """Returns each layer, metric or optimizer that still exists, in the order of their making."""
    return list(_created[kind].values())


def source_of(instance: Any) -> Optional[SourceLine]:
    """Returns the script's line that made an optimizer, or that compiled a model."""
    return _sources.get(id(instance))


def _noting(kind: Optional[str]) -> Handler:
    def call(real: Any, instance: Any, *arguments: Any, **keywords: Any) -> Any:
        result = real(instance, *arguments, **keywords)
        if kind:
            _created[kind][id(instance)] = instance
        if kind in ("optimizer", None):
            _sources[id(instance)] = calling_source()
        return result

    return call
