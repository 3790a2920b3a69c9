"""The calls of `jax.random`, of the initializers, and of Optax and Orbax where a stack has them."""

import importlib
import inspect
import re
from typing import Any, Dict, Iterator, List, NamedTuple, Sequence, Tuple

import jax

from replicheck_probe._sweep import options


class Recipe(NamedTuple):
    template: str
    inputs: Sequence[str] = ("RC",)
    traits: Sequence[str] = ()
    setup: str = ""  # the imports and functions that the template needs
    arguments: Sequence[str] = ()
    options: Sequence[str] = ()


Recipes = Iterator[Tuple[str, List[Recipe]]]  # each name, with its calls

_KEY = "jax.random.PRNGKey(1)"
# The draw takes its sharding from x, as a dropout mask or a new weight does.
_LIKE_X = "jnp.where(x < 99, {}, 0)"
_KEYS = f"jax.random.split({_KEY}, len(x))"
_DRAWS = {
    "split": [f"jax.vmap(lambda key, row: row + jax.random.normal(key, row.shape))({_KEYS}, x)"],
    "fold_in": [
        f"jax.vmap(lambda i, row: row + jax.random.uniform(jax.random.fold_in({_KEY}, i)))"
        "(jnp.arange(len(x)), x)"
    ],
    "permutation": [
        f"jax.random.permutation({_KEY}, x, {rest})" for rest in ("0", "1", "0, independent=True")
    ],
    "choice": [
        f"jax.random.choice({_KEY}, x, (4,), {rest})"
        for rest in ("True", "False", "True, x[:, 0] / x[:, 0].sum()")
    ],
    "categorical": [f"jax.random.categorical({_KEY}, x, {axis})" for axis in (0, 1)],
    "double_sided_maxwell": [f"x + jax.random.double_sided_maxwell({_KEY}, 0.0, 1.0, x.shape)"],
    "dirichlet": [f"jax.random.dirichlet({_KEY}, x)"],
    "multinomial": [f"jax.random.multinomial({_KEY}, 9, x / x.sum(1, keepdims=True))"],
    "multivariate_normal": [f"jax.random.multivariate_normal({_KEY}, x, jnp.eye(x.shape[1]))"],
    "ball": [_LIKE_X.format(f"jax.random.ball({_KEY}, x.shape[1], shape=x.shape[:1])")],
    "orthogonal": [f"jax.random.orthogonal({_KEY}, len(x)) @ x"],
}
_OF_DRAWS = {"minval": "0", "maxval": "9", "lower": "-x", "n": "9", "left": "-x", "right": "x + 1"}
_OF_INITIALIZERS = {"scale": "2.0", "mode": '"fan_in"', "distribution": '"normal"', "value": "0.5"}

_OPTAX = """\
import optax


def three_steps(transformation, x, y):
    def loss(params):
        return jnp.sin(params["kernel"] * y + params["bias"]).sum()

    transformation = optax.with_extra_args_support(transformation)
    params = {"kernel": x, "bias": y[0]}

    def step(carry, _):
        params, state = carry
        value, grad = jax.value_and_grad(loss)(params)
        more = {"value": value, "grad": grad, "value_fn": loss}
        updates, state = transformation.update(grad, state, params, **more)
        return (optax.apply_updates(params, updates), state), updates

    return jax.lax.scan(step, (params, transformation.init(params)), None, 3)[1]
"""
# These only pass on to the user's functions, or give zeros.
_NO_OWN_UPDATE = re.compile(r"_.*|chain|inject_.*|stateless.*|snapshot|set_to_zero")
_SGD = "optax.sgd(0.05, 0.5)"
# Those that a transformation requires. It is 0.5 for any other.
_OF_OPTAX = {
    **dict.fromkeys(("inner", "base_optimizer", "optimizer", "adv_optimizer", "tx"), _SGD),
    **dict.fromkeys(("should_transform_fn", "should_mask_fn"), "lambda step: step > 0"),
    "transforms": f'{{"a": {_SGD}, "b": optax.adam(0.05)}}',
    "param_labels": '{"kernel": "a", "bias": "b"}',
    "freeze_mask": '{"kernel": False, "bias": True}',
    **dict.fromkeys(("k", "num_microbatches", "max_consecutive_errors", "sync_period"), "2"),
    "max_linesearch_steps": "3",
    "max_backtracking_steps": "3",
    "mask": '{"kernel": True, "bias": False}',
    "step_size_fn": "lambda step: 0.5**step",
    "seed": "1",
    "key": "1",
    "learning_rate": "0.05",
}
# Those that get a value though they have a default, which would skip their code on small arrays.
_ALWAYS = {"min_dim_size_to_factor": "2", "learning_rate": "0.05", "key": "1"}

_ORBAX = """\
import tempfile

import orbax.checkpoint as ocp


def restored(x, devices, spec):
    x = jax.jit(lambda v: v * v)(x)
    sharding = NamedSharding(Mesh(np.array(devices), ("other",)), spec)
    target = {"x": jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)}
    with tempfile.TemporaryDirectory() as folder:
"""
_SAVING = {
    "StandardCheckpointer": """\
        with ocp.StandardCheckpointer() as checkpointer:
            checkpointer.save(f"{folder}/0", {"x": x})
            checkpointer.wait_until_finished()
            return checkpointer.restore(f"{folder}/0", target)
""",
    "PyTreeCheckpointer": """\
        ocp.PyTreeCheckpointer().save(f"{folder}/0", {"x": x})
        how = ocp.checkpoint_utils.construct_restore_args(target)
        return ocp.PyTreeCheckpointer().restore(f"{folder}/0", target, restore_args=how)
""",
    "CheckpointManager": """\
        with ocp.CheckpointManager(folder) as manager:
            manager.save(0, args=ocp.args.StandardSave({"x": x}))
        with ocp.CheckpointManager(folder) as manager:
            return manager.restore(0, args=ocp.args.StandardRestore(target))
""",
}
_TARGETS = (
    "devices[:1], P()",
    'devices[:2], P("other")',
    'devices[::-1], P("other")',
    'devices, P(None, "other")',
)


def draws() -> Recipes:
    for name, function in sorted(vars(jax.random).items()):
        parameters = options.parameters(function)
        if name in _DRAWS:
            templates = _DRAWS[name]
        elif {"key", "shape"} <= {p.name for p in parameters}:
            needed = [p.name for p in _required(parameters) if p.name not in ("key", "shape")]
            words = [f"{word}={_OF_DRAWS.get(word, 'x')}" for word in needed]
            call = f"jax.random.{name}({', '.join([_KEY, *words])}, shape=x.shape)"
            templates = [_LIKE_X.format(call)]
        else:
            continue
        yield f"jax.random.{name}", [Recipe(t, ["RC:positive"], ["draws"]) for t in templates]


def initializers() -> Recipes:
    for name, function in sorted(vars(jax.nn.initializers).items()):
        if inspect.isfunction(function):
            made, required = f"jax.nn.initializers.{name}", _required(options.parameters(function))
            if not (required and required[0].name == "key"):
                made += f"({', '.join(_OF_INITIALIZERS.get(p.name, '1.0') for p in required)})"
            form = "3RC" if name == "delta_orthogonal" else "RC"
            template = _LIKE_X.format(f"{made}({_KEY}, x.shape)")
            yield f"jax.nn.initializers.{name}", [Recipe(template, [form], ["draws"])]


def optax() -> Recipes:
    for module in ("optax", "optax.contrib"):
        for name, function in sorted(vars(importlib.import_module(module)).items()):
            returned = getattr(function, "__annotations__", {}).get("return")
            is_own = inspect.isfunction(function) and not _NO_OWN_UPDATE.fullmatch(name)
            if is_own and "GradientTransformation" in str(returned):
                yield f"{module}.{name}", list(_optax_recipes(f"{module}.{name}", function))


def _optax_recipes(name: str, function: Any) -> Iterator[Recipe]:
    """Yields the plain transformation, and then one with each switch turned."""
    parameters = options.parameters(function)
    values: Dict[str, str] = {p.name: _OF_OPTAX.get(p.name, "0.5") for p in _required(parameters)}
    values.update((p.name, _ALWAYS[p.name]) for p in parameters if p.name in _ALWAYS)
    arguments = [f"{key}={value}" for key, value in values.items()]
    plain = Recipe(f"three_steps({name}(...), x, y)", ["RC", "RC"], [], _OPTAX, arguments)
    yield plain
    for parameter in parameters:
        # `verbose` prints in order, which JAX documents as needing one device.
        if isinstance(parameter.default, bool) and parameter.name != "verbose":
            yield plain._replace(options=[f"{parameter.name}={not parameter.default}"])


def orbax() -> Recipes:
    for name, code in _SAVING.items():
        yield (
            f"orbax.checkpoint.{name}",
            [
                Recipe(f"restored(x, {target})", ["RC"], ["outside-jit"], _ORBAX + code)
                for target in _TARGETS
            ],
        )


def _required(parameters: Sequence[Any]) -> List[Any]:
    return [p for p in parameters if p.default is p.empty]
