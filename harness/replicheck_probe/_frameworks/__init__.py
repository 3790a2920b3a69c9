"""One adapter for each framework. `adapter.py` describes the interface.

To add a framework, add a module here that defines `FrameworkAdapter`, and name the module in a row
of the host's table, replicheck/model/frameworks.py. The rows arrive in request.json.
"""

import importlib
import importlib.util
import os
import re
from typing import Any, Dict, Type

from replicheck_probe._frameworks.adapter import Adapter, OnFound

Row = Dict[str, Any]  # of the host's table of frameworks


def adapter_class(framework: Row) -> Type[Adapter]:
    """Imports the adapter that the row names."""
    module = importlib.import_module(f"{__name__}.{framework['adapter']}")
    found: Type[Adapter] = module.FrameworkAdapter
    return found


def load(framework: Row, kind: str, count: int, seed: int, on_found: OnFound) -> Adapter:
    """Imports and seeds the framework, and gives it `count` devices of this kind."""
    adapter = adapter_class(framework)(kind, count, on_found)
    adapter.set_up(seed)
    if "keras" in framework["packages"]:
        keras = importlib.import_module("keras")
        keras.utils.set_random_seed(seed)
        adapter.versions["keras"] = keras.__version__
    return adapter


def has_old_keras() -> bool:
    """Whether Keras is older than 2.3, the first for TensorFlow 2. It cannot yet be imported."""
    keras = importlib.util.find_spec("keras")
    if not (keras and keras.origin and os.path.isfile(keras.origin)):
        return False
    with open(keras.origin, "rb") as source:
        return bool(re.search(rb"__version__ = .2\.[012]\.", source.read()))
