"""Writes the Python code of a program of the `jax` suite."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from replicheck.sweep.jax_program import JaxProgram

# For each layout, the mesh axes over which an array's first and last axes are split.
ONE_AXIS = {"rows": ("a", None), "columns": (None, "a"), "whole": (None, None)}
TWO_AXES = {"grid": ("a", "b"), "crossed": ("b", "a"), "half": ("a", None), "other": (None, "b")}
_LAYOUTS = ONE_AXIS | TWO_AXES

# How each kind of input is drawn. {rows} is R, and {least} the smaller of R and C.
_FLOATS = {
    "": "random.normal(size={shape})",
    "positive": "random.uniform(0.1, 0.9, {shape})",
    "large": "random.uniform(1.1, 3.0, {shape})",
    "ties": "random.randint(-2, 3, {shape})",
    "sorted": "np.sort(random.normal(size={shape}))",
    "nan": "random.normal(size={shape}) * random.choice([1] * 12 + [np.nan, -np.inf], {shape})",
    "definite": "(lambda m: m @ m.swapaxes(-1, -2) + np.eye({rows}))(random.normal(size={shape}))",
}
_INTEGERS = {
    "int": "random.randint(0, {least}, {shape})",
    "small": "random.randint(0, 3, {shape})",
    "wild": "random.randint(-{rows} - 2, 2 * {rows}, {shape})",
    "distinct": "np.broadcast_to(random.permutation({rows} + 4)[:{last}], {shape})",
    "first": "np.full({shape}, 0)",
    "middle": "np.full({shape}, {rows} // 2 - 1)",
    "last": "np.full({shape}, {rows} - 1)",
    "past": "np.full({shape}, {rows} + 1)",
    "negative": "np.full({shape}, -min(2, {rows}))",
}
_OTHERS = {
    "bool": "random.randint(0, 4, {shape}) > 0",
    "bytes": 'random.randint(0, 256, {shape}).astype("uint8")',
    "complex": "(random.normal(size={shape}) + 1j * random.normal(size={shape}))"
    ".astype(jnp.complex64)",
}

_IMPORTS = """\
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
"""
_SHARD_MAP = """
try:
    from jax import shard_map
except ImportError:
    from jax.experimental.shard_map import shard_map
"""
_JOIN = """\
def join(rank, count, address):
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(address, count, rank, coordinator_bind_address=address)
"""
# On one device, `vmap` plays the members of the axis.
_PER_DEVICE = """\
def per_device(*blocks):
    if len(devices) == 1:
        return jax.vmap({inner}, axis_name="i")(*blocks)

    def one(*own):
        return jax.tree_util.tree_map(lambda v: v[None], {inner}(*(v[0] for v in own)))

    ring = Mesh(np.array(devices), ("i",))
    return shard_map(one, mesh=ring, in_specs=P("i"), out_specs=P("i"))(*blocks)
"""
_TRANSFORMS = {
    "vmap": "{outer} = jax.vmap({inner})\n",
    "checkpoint": "{outer} = jax.checkpoint({inner})\n",
    "scan": """\
def {outer}(x{rest}):
    return lax.scan(lambda _, row: (None, {inner}(row{rest})), None, x)[1]
""",
    "shard_map": """\
def {outer}(x{rest}):
    block = jax.vmap({inner}, [0{nones}])
    return shard_map(block, mesh=mesh, in_specs=(P("a"),{wholes}), out_specs=P("a"))(x{rest})
""",
    "grad": """\
def total(x{rest}):
    results = jax.tree_util.tree_leaves({inner}(x{rest}))
    floats = [jnp.real(v) for v in results if jnp.issubdtype(v.dtype, jnp.inexact)]
    return sum((v * np.cos(np.arange(v.size)).reshape(v.shape)).sum() for v in floats)

{outer} = jax.grad(total, argnums={floats})
""",
}
_NAMES = {
    "vmap": "batched",
    "checkpoint": "recomputed",
    "scan": "scanned",
    "shard_map": "mapped",
    "grad": "gradient",
}


def source(program: JaxProgram) -> str:
    names = list(input_forms(program))
    functions, outermost = _functions(program)
    body = [
        *(['jax.config.update("jax_enable_x64", True)'] if program.dtype == "float64" else []),
        _mesh(program) + "\n",
        *functions,
        *_placed(program, outermost),
        *_inputs(program),
    ]
    if _needs_placing(program):
        outermost = "placed"
    # An array that leaves `jit` cannot be split unevenly, and a process can read only its part.
    if _needs_placing(program) or program.has_two_processes:
        outermost += ", out_shardings=NamedSharding(mesh, P())"
    function = outermost if program.has_trait("outside-jit") else f"jax.jit({outermost})"
    call = f"results = {function}({', '.join(names)})"
    body.append(f"with jax.set_mesh(mesh):\n    {call}" if program.is_explicit else call)
    body.append(
        'return {f"result/{i}": v for i, v in enumerate(jax.tree_util.tree_leaves(results))}'
    )
    text = textwrap.indent("\n".join(body), "    ")
    imports = _IMPORTS + (_SHARD_MAP if "shard_map(" in text else "")
    if "lax." not in text:
        imports = imports.replace("from jax import lax\n", "")
    text = text.replace("DEVICES", str(program.devices))
    setup = "".join(dict.fromkeys(f"\n{call.setup}" for call in program.calls if call.setup))
    join = f"\n\n{_JOIN}" if program.has_two_processes else ""
    return f"{imports}{setup}{join}\n\ndef run(devices, random):\n{text}\n"


def input_forms(program: JaxProgram) -> dict[str, str]:
    """The form of each input, by its name. A later call's first input is the result before it."""
    forms = {"x": program.calls[0].inputs[0]}
    for position, call in enumerate(program.calls):
        for name, form in zip("yzwv", call.inputs[1:], strict=False):
            forms[f"{name}{position or ''}"] = form
    return forms


def is_float(form: str) -> bool:
    return form.partition(":")[2] in (*_FLOATS, "complex")


def _mesh(program: JaxProgram) -> str:
    axes, shape = '("a",)', "-1"
    if _axis_sizes(program)["b"]:
        axes, shape = '("a", "b")', "2 - len(devices) % 2, -1"
    kinds = ""
    if program.is_explicit:
        count = 2 if _axis_sizes(program)["b"] else 1
        kinds = f", axis_types=(jax.sharding.AxisType.Explicit,) * {count}"
    return f"mesh = Mesh(np.array(devices).reshape({shape}), {axes}{kinds})"


def _axis_sizes(program: JaxProgram) -> dict[str, int]:
    """The size of each axis of the mesh, or 0 if it has no such axis."""
    if TWO_AXES.keys().isdisjoint([*program.layouts, program.result_layout]):
        return {"a": program.devices, "b": 0}
    first = 2 - program.devices % 2
    return {"a": first, "b": program.devices // first}


def _functions(program: JaxProgram) -> tuple[list[str], str]:
    """The code of the computation and of each transformation, and the name of the last."""
    forms = input_forms(program)
    lines = [f"def compute({', '.join(forms)}):"]
    for position, call in enumerate(program.calls):
        code = re.sub(r"\b[yzwv]\b(?![=\"])", rf"\g<0>{position or ''}", call.code)
        is_last = position == len(program.calls) - 1
        lines.append(f"    return {code}\n" if is_last else f"    x = {code}")
    functions, inner = ["\n".join(lines)], "compute"
    if program.has_collective:
        functions.append(_PER_DEVICE.format(inner=inner))
        inner = "per_device"
    others = len(forms) - 1
    words = {
        "rest": "".join(f", {name}" for name in list(forms)[1:]),
        "nones": ", None" * others,
        "wholes": " P()," * others,
        "floats": [i for i, form in enumerate(forms.values()) if is_float(form)],
    }
    for name in program.transforms:
        functions.append(_TRANSFORMS[name].format(inner=inner, outer=_NAMES[name], **words))
        inner = _NAMES[name]
    return functions, inner


def _shape(program: JaxProgram, name: str) -> tuple[int, ...]:
    """An input's shape, with an axis in front for each transformation that maps over it."""
    rows, columns = program.shape
    sides = input_forms(program)[name].partition(":")[0]
    mapping = ("vmap", "scan", "shard_map") if name == "x" else ("vmap",)
    leading = program.has_collective + sum(t in mapping for t in program.transforms)
    own = (rows if side == "R" else columns if side == "C" else int(side) for side in sides)
    return (*[program.devices] * leading, *own)


def _spec(layout: str, rank: int) -> list[str | None]:
    first, last = _LAYOUTS[layout]
    if rank < 2:
        return [first or last][:rank]
    return [first, *[None] * (rank - 2), last]


def _input_specs(program: JaxProgram) -> Iterator[tuple[str, str, bool]]:
    """Yields each input's name and sharding, and whether the mesh divides it evenly."""
    sizes = _axis_sizes(program)
    for position, name in enumerate(input_forms(program)):
        shape = _shape(program, name)
        spec = _spec(program.layouts[min(position, len(program.layouts) - 1)], len(shape))
        is_even = all(
            not axis or side % sizes[axis] == 0 for side, axis in zip(shape, spec, strict=True)
        )
        words = ", ".join(f'"{axis}"' if axis else "None" for axis in spec) if any(spec) else ""
        yield name, f"NamedSharding(mesh, P({words}))", is_even


def _needs_placing(program: JaxProgram) -> bool:
    return bool(program.result_layout) or not all(even for *_, even in _input_specs(program))


def _placed(program: JaxProgram, inner: str) -> Iterator[str]:
    """Yields the lines of a function that shards uneven inputs and the results, inside `jit`."""
    if not _needs_placing(program):
        return
    names = ", ".join(input_forms(program))
    yield f"def placed({names}):"
    for name, sharding, is_even in _input_specs(program):
        if not is_even:
            yield f"    {name} = lax.with_sharding_constraint({name}, {sharding})"
    if not program.result_layout:
        yield f"    return {inner}({names})\n"
        return
    axes = repr(_LAYOUTS[program.result_layout]).replace("'", '"')
    yield "    def split(v):"
    yield f"        spec = P(*{axes}[: v.ndim])"
    yield "        return lax.with_sharding_constraint(v, NamedSharding(mesh, spec))\n"
    yield f"    return jax.tree_util.tree_map(split, {inner}({names}))\n"


def _inputs(program: JaxProgram) -> Iterator[str]:
    for name, sharding, is_even in _input_specs(program):
        shape = _shape(program, name)
        draw = _draw(input_forms(program)[name].partition(":")[2], program.dtype)
        sizes = {
            "rows": program.shape[0],
            "least": min(program.shape),
            "last": shape[-1:] and shape[-1],
        }
        yield f"{name} = {draw.format(shape=shape, **sizes)}"
        # One that `placed` splits comes in whole. Left open, JAX would pass it in uneven parts.
        placed = sharding if is_even else "NamedSharding(mesh, P())"
        if program.has_two_processes:
            yield f"{name} = jax.make_array_from_callback({shape}, {placed}, {name}.__getitem__)"
        else:
            yield f"{name} = jax.device_put({name}, {placed})"


def _draw(kind: str, dtype: str) -> str:
    if kind in _OTHERS:
        return _OTHERS[kind]
    if kind in _INTEGERS:
        return f"{_INTEGERS[kind]}.astype(jnp.int{64 if dtype == 'float64' else 32})"
    if "int" in dtype and kind != "sorted":
        return f"random.randint(-4, 9, {{shape}}).astype(jnp.{dtype})"
    if dtype == "complex64" and not kind:
        return _OTHERS["complex"]
    draw = f"({_FLOATS[kind]})" if kind == "nan" else _FLOATS[kind]
    if "int" in dtype:
        dtype = "int32"  # an unsigned type would lose the order
    return f"{draw}.astype(jnp.{dtype})"
