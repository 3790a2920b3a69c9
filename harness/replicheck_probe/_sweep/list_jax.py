"""Lists the operations of the installed JAX, and the calls of each that can be traced."""

import importlib
import inspect
import itertools
import re
import sys
from typing import Any, Dict, Iterator, List, Optional, Sequence

import jax
import numpy as np

from replicheck_probe._sweep import jax_arguments, jax_libraries, options
from replicheck_probe._sweep.jax_recipes import METHODS, RECIPES

Call = Dict[str, Any]

_MODULES = {
    "jax.numpy": "jnp",
    "jax.numpy.fft": "jnp.fft",
    "jax.numpy.linalg": "jnp.linalg",
    "jax.lax": "lax",
    "jax.lax.linalg": "lax.linalg",
    "jax.nn": "jax.nn",
}
_SIDES = {"R": 8, "C": 12}
_LARGEST_RESULT = 20000  # a histogram of 12 dimensions would fill the memory
_TYPES = {"bool": "bool", "complex": "complex64", "bytes": "uint8"}
_INTEGERS = ("int", "small", "distinct", "wild", "first", "middle", "last", "past", "negative")
# The primitives that move data along an axis, and so need the partitioner's help.
_ALONG_AN_AXIS = re.compile(
    r"reduce_(?!precision).*|cum.*|arg.*|gather|scatter.*|.*slice|sort|.*top_k|pad|concatenate|rev"
    r"|conv_.*|dot_general|ragged_.*|fft|while|scan|cond|reshape|transpose|select_and_.*|split"
    r"|reduce|stack|unstack|tile|p(sum|max|min|permute).*|all_.*|lu.*|qr|geqrf|svd|eigh?|cholesky"
    r"|.*_solve|schur|hessenberg|tridiagonal|householder_product|.*callback|random_bits"
)
_ORDERING = {"reduce_max", "reduce_min", "argmax", "argmin", "sort", "top_k", "cummax", "cummin"}


def listing() -> Dict[str, Any]:
    calls: List[Call] = []
    names, left_out = [], {}
    for module, short in _MODULES.items():
        for name, function in _functions(module):
            full = f"{module}.{name}"
            reason = jax_arguments.why_left_out(f"{short}.{name}")
            if reason:
                left_out[full] = reason
                continue
            names.append(full)
            own = list(_from_recipes(full, RECIPES.get(f"{short}.{name}", ())))
            if f"{short}.{name}" not in jax_arguments.ONLY_BY_RECIPE:
                own = list(_from_signature(full, f"{short}.{name}", function)) + own
            calls += own
    for name, recipes in METHODS.items():
        names.append(name)
        calls += _from_recipes(name, recipes)
    lacking = {}
    groups = [jax_libraries.draws(), jax_libraries.initializers()]
    for library, module in (
        (jax_libraries.optax, "optax"),
        (jax_libraries.orbax, "orbax.checkpoint"),
    ):
        try:
            importlib.import_module(module)
        except Exception as error:  # it is missing, or this JAX has dropped a name that it uses
            lacking[library.__name__] = f"the stack cannot import it ({error})"
        else:
            groups.append(library())
    for name, of_library in itertools.chain(*groups):
        names.append(name)
        calls += filter(None, (_of_library(name, recipe) for recipe in of_library))
    # On 0.4.28, such programs do not end.
    if sys.platform != "linux" or jax.version.__version_info__ < (0, 4, 38):
        lacking["two processes"] = "they need Linux, and JAX 0.4.38 or later"
    return {"names": names, "left_out": left_out, "calls": calls, "lacking": lacking}


def _of_library(name: str, recipe: jax_libraries.Recipe) -> Optional[Call]:
    """Describes the call. One with a setup is not traced, so its name stands for its cause."""
    if recipe.setup:
        return dict(recipe._asdict(), name=name, role="operation")
    call = _traced(name, recipe.template, list(recipe.inputs), [], [])
    return call and dict(call, traits=list(recipe.traits))


def _functions(module: str) -> Iterator[Any]:
    for name, value in sorted(vars(importlib.import_module(module)).items()):
        if name[0].islower() and callable(value) and not inspect.isclass(value):
            yield name, value


def _from_recipes(name: str, recipes: Sequence[str]) -> Iterator[Call]:
    for recipe in recipes:
        template, _, inputs = recipe.partition(" | ")
        call = _traced(name, template, (inputs or "RC").split(), [], [])
        if call:
            yield dict(call, traits=[*call["traits"], "recipe"])


def _from_signature(name: str, short: str, function: Any) -> Iterator[Call]:
    """Yields the plain call, and then one for each other value of each option."""
    parameters = options.parameters(function)
    plain = next(filter(None, _plain_calls(name, short, function)), None)
    if not plain:
        return
    yield plain
    template, inputs, arguments = plain["template"], plain["inputs"], plain["arguments"]
    for parameter in parameters:
        if parameter.default is parameter.empty or parameter.kind == parameter.POSITIONAL_ONLY:
            continue
        for value in options.other_values(function, parameter, jax_arguments.OPTIONS):
            call = _traced(name, template, inputs, arguments, [f"{parameter.name}={value}"])
            if call:
                yield call
    if "histogram" in name:  # ties lie on the edges of its bins, where rounding decides
        return
    if _ORDERING.intersection(plain["primitives"]) or ".nan" in name:
        along = ["axis=0"] if any(p.name == "axis" for p in parameters) else []
        for kind in ("nan", "ties"):
            edge = [inputs[0].partition(":")[0] + ":" + kind, *inputs[1:]]
            call = _traced(name, template, edge, arguments, along)
            if call:
                yield call


def _plain_calls(name: str, short: str, function: Any) -> Iterator[Optional[Call]]:
    """Tries the function on one form of input after another."""
    parameters = options.parameters(function)
    arrays = iter("xyzwv")
    words = []
    for parameter in parameters:
        if parameter.default is parameter.empty:
            if parameter.name in jax_arguments.LISTS:
                word = f"[{next(arrays)}, {next(arrays)}]"
            else:
                word = jax_arguments.REQUIRED.get(parameter.name) or next(arrays, "x")
            is_keyword = parameter.kind == parameter.KEYWORD_ONLY
            words.append(f"{parameter.name}={word}" if is_keyword else word)
    arguments = [f"{p.name}=6" for p in parameters if p.name in jax_arguments.STATIC_SIZES]
    forms = [jax_arguments.domain(short), *jax_arguments.INPUT_FORMS]
    # A ufunc, or a function of any number of arrays, does not say how many it takes.
    for positional in [words] if words else [["x", "y"], ["x"]]:
        count = len(set(re.findall(r"\b[xyzwv]\b", " ".join(positional))))
        template = f"{short}({', '.join([*positional, '...'])})"
        for form in forms:
            yield _traced(name, template, [form] * count, arguments, []) if count else None


def _traced(
    name: str, template: str, inputs: List[str], arguments: List[str], chosen: List[str]
) -> Optional[Call]:
    """Describes the call, or returns None if JAX refuses it or its result is no small array."""
    keywords = dict(word.split("=", 1) for word in arguments + chosen)
    code = template.replace("...)", ", ".join(map("=".join, keywords.items())) + ")")
    scope = {"jax": jax, "jnp": jax.numpy, "lax": jax.lax, "np": np, "DEVICES": 4}
    try:
        function = eval(f"lambda {', '.join('xyzwv'[: len(inputs)])}: {code}", scope)
        traced = jax.make_jaxpr(function, axis_env=[("i", 4)])(*map(_stand_in, inputs))
    except Exception:
        return None
    if not traced.out_avals or not all(hasattr(out, "dtype") for out in traced.out_avals):
        return None
    if sum(out.size for out in traced.out_avals) > _LARGEST_RESULT:
        return None
    traits = ["collective"] if '"i"' in code else []
    if any(out.dtype.kind in "fc" for out in traced.out_avals):
        traits.append("float-result")
    traits += sorted({"bfloat16", "float16"} & {out.dtype.name for out in traced.out_avals})
    if inputs[0].partition(":")[0] in _SIDES and _unrolls(function, inputs, traced):
        traits.append("unrolls")
    return {
        "name": name,
        "role": "operation",
        "template": template,
        "inputs": inputs,
        "arguments": arguments,
        "options": chosen,
        "traits": traits,
        "primitives": sorted(filter(_ALONG_AN_AXIS.fullmatch, set(_primitives(traced.jaxpr)))),
        "result_rank": traced.out_avals[0].ndim,
    }


def _unrolls(function: Any, inputs: List[str], traced: Any) -> bool:
    """Whether the program has code for each element of its first input, which is a vector."""
    first, *others = map(_stand_in, inputs)
    longer = jax.ShapeDtypeStruct([4 * first.size], first.dtype)
    try:
        again = jax.make_jaxpr(function, axis_env=[("i", 4)])(longer, *others)
    except Exception:
        return False
    return len(list(_primitives(again.jaxpr))) > 3 * len(list(_primitives(traced.jaxpr)))


def _stand_in(form: str) -> Any:
    sides, _, kind = form.partition(":")
    shape = [_SIDES.get(side) or int(side) for side in sides]
    return jax.ShapeDtypeStruct(
        shape, "int32" if kind in _INTEGERS else _TYPES.get(kind, "float32")
    )


def _primitives(jaxpr: Any) -> Iterator[str]:
    """The name of each operation in a program, and in the programs inside it."""
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for value in equation.params.values():
            for part in value if isinstance(value, (list, tuple)) else [value]:
                inner = getattr(part, "jaxpr", part)
                if hasattr(inner, "eqns"):
                    yield from _primitives(inner)
