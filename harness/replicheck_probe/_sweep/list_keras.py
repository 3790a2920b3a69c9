"""Lists the classes of the installed Keras, and the ways to make each."""

import inspect
import re
from typing import Any, Dict, Iterator, List, Tuple

import keras
import numpy as np

from replicheck_probe._sweep import keras_arguments as known
from replicheck_probe._sweep import options

Call = Dict[str, Any]

_MODULES = {
    "layers": "layer",
    "losses": "loss",
    "metrics": "metric",
    "optimizers": "optimizer",
    "optimizers.schedules": "schedule",
    "dtype_policies": "policy",
    "initializers": "initializer",
}


def listing() -> Dict[str, Any]:
    calls: List[Call] = []
    names, left_out = [], {}
    for module, role in _MODULES.items():
        for name, made in _classes(module):
            full = f"keras.{module}.{name}"
            if name in known.LEFT_OUT:
                left_out[full] = known.LEFT_OUT[name]
                continue
            names.append(full)
            calls += _policies(full) if role == "policy" else _calls(full, role, made)
    return {"names": names, "left_out": left_out, "calls": calls}


def _classes(module: str) -> Iterator[Tuple[str, Any]]:
    """Yields each class once: `Conv2D` is also there as `Convolution2D`."""
    found = keras
    for part in module.split("."):
        found = getattr(found, part)
    for name, value in sorted(vars(found).items()):
        if inspect.isclass(value) and value.__name__ == name:
            yield name, value


def _policies(name: str) -> Iterator[Call]:
    for mode in known.POLICIES.get(name.rpartition(".")[2], ()):
        yield {"name": name, "role": "policy", "template": mode, "options": [f'name="{mode}"']}


def _calls(name: str, role: str, made: Any) -> Iterator[Call]:
    """Yields the plain call, and then one for each other value of each option."""
    short, parameters = made.__name__, options.parameters(made)
    arguments = {
        p.name: known.REQUIRED.get(p.name, "2") for p in parameters if p.default is p.empty
    }
    if role == "optimizer" and any(p.name == "learning_rate" for p in parameters):
        arguments["learning_rate"] = "0.05"  # the default moves a weight by little more than a bit
    if role == "initializer" and any(p.name == "seed" for p in parameters):
        arguments["seed"] = "1"
    arguments.update(known.by_name(known.ARGUMENTS, short, {}))
    plain: Call = {
        "name": name,
        "role": role,
        "template": known.by_name(known.WRAPPERS, short, "{}").replace("{}", f"{name}(...)"),
        "arguments": [f"{key}={value}" for key, value in arguments.items()],
        "traits": _traits(role, made),
    }
    if role == "layer":
        form = next((f for f in known.input_forms(made) if _fits(plain, f)), None)
        if not form:
            return
        plain["inputs"] = [form]
    elif role in ("loss", "metric"):
        plain["inputs"] = [known.by_name(known.TASKS, short, "regression")]
    yield plain
    for parameter in parameters:
        if known.SKIPPED_OPTIONS.fullmatch(parameter.name):
            continue
        if parameter.default is parameter.empty:
            continue
        for value in options.other_values(made, parameter, known.options_of(role, parameter.name)):
            if value != arguments.get(parameter.name):
                needed = known.NEEDED_WITH.get(parameter.name, [])
                yield dict(plain, options=[f"{parameter.name}={value}", *needed])


def _traits(role: str, made: Any) -> List[str]:
    if role != "layer":
        return []
    names = {p.name for p in options.parameters(made)}
    traits = ["slow"] if known.SLOW_TO_TRACE.fullmatch(made.__name__) else []
    if "seed" in names and "dropout" not in names:
        traits.append("draws")
    if "preprocessing" in made.__module__:
        traits.append("preprocesses")
    if any(re.search("mask$", p.name) for p in options.parameters(made.call)):
        traits.append("takes-mask")
    return traits


def _fits(call: Call, form: str) -> bool:
    """Whether the layer takes this form of input, as far as its shapes can tell."""
    sides, _, kind = form.partition(":")
    dtype = {"tokens": "int32", "crossed": "int32", "text": "string"}.get(kind, "float32")
    code = call["template"].replace("...)", ", ".join(call["arguments"]) + ")")
    try:
        x = keras.Input([int(side) for side in sides.split(",")], dtype=dtype)
        layer = eval(code, {"keras": keras, "np": np})
        operands = [x, x] if kind == "attends" else [[x, x] if kind in ("pair", "crossed") else x]
        with keras.StatelessScope(initialize_variables=False):  # JAX would compile each initializer
            layer(*operands)
    except Exception:
        return False
    return True
