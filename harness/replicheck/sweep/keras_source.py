"""Writes the Python code of a program of the Keras suites."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from replicheck.sweep.keras_program import KerasProgram

# A model is trained and saved in the first place, and then loaded and trained in the second.
_PLACES = {
    "on one device": ("usual", "one"),
    "from one device": ("one", "usual"),
    "on another mesh": ("usual", "other"),
}
RESUMING = {
    f"{what}resumed {name}": places for what in ("", "weights ") for name, places in _PLACES.items()
}
# What a program can use beside classes. It has at most one of each group.
SETTINGS = (
    # A pooled mask is used up before the loss. An even one leaves each replica as many tokens.
    ("mask", "pooled mask", "even mask"),
    ("sample_weight", "class_weight"),
    ("short last batch", "uneven last batch", "last batch of one row", "uneven batch_size"),
    ("tf.data.Dataset", "PyDataset", "generator", "on_batch methods"),
    ("jit_compile=True", "run_eagerly=True"),
    ("steps_per_execution=2",),
    ("validation_data",),
    ("two outputs",),
    ("huge last row",),
    ("saved and loaded", *RESUMING),
    ("ModelParallel",),
)
ONLY_ON = {
    "tf.data.Dataset": "tensorflow",
    "jit_compile=True": "tensorflow",
    "ModelParallel": "jax",
    **{name: "jax" for name, places in RESUMING.items() if "other" in places},
}

_STEPS = 3
_DTYPES = {"tokens": "int32", "crossed": "int32", "text": "string"}
_INPUTS = {
    "tokens": 'random.randint(0, 8, {shape}).astype("int32")',
    "crossed": 'random.randint(0, 8, {shape}).astype("int32")',
    "text": 'random.choice(["a", "b", "c"], {shape}).astype(object)',
    "image": 'random.uniform(0, 255, {shape}).astype("float32")',
}
_CLASSES = "random.randint(0, 3, shape[:-1])"
# For each task: the last activation, the loss unless another is being tried, and the targets.
_TASKS = {
    "regression": (None, "mse", "random.normal(size=shape)"),
    "exact": ("relu", "mse", "np.maximum(0, random.normal(size=shape))"),
    "binary": ("sigmoid", "binary_crossentropy", "random.randint(0, 2, shape)"),
    "categorical": ("softmax", "categorical_crossentropy", f"np.eye(3)[{_CLASSES}]"),
    "sparse": ("softmax", "sparse_categorical_crossentropy", _CLASSES),
    "pairs": (None, "mse", "random.randint(0, 2, shape[:1])"),
    "transcripts": (None, "mse", "random.randint(1, 3, (shape[0], 2))"),
}

_ON_TENSORFLOW = """\
strategy = tf.distribute.get_strategy()
if len(devices) > 1:
    strategy = tf.distribute.MirroredStrategy(devices)
"""
_DATA_PARALLEL = """\
if len(devices) > 1:
    keras.distribution.set_distribution(keras.distribution.DataParallel(devices=devices))
"""
_MODEL_PARALLEL = """\
if len(devices) > 1:
    ways = 2 - len(devices) % 2
    mesh = keras.distribution.DeviceMesh((len(devices) // ways, ways), ("batch", "model"), devices)
    layouts = keras.distribution.LayoutMap(mesh)
    layouts["first/kernel"] = (None, "model")
    parallel = keras.distribution.ModelParallel(layout_map=layouts, batch_dim_name="batch")
    keras.distribution.set_distribution(parallel)
"""
_OF_PREDICTIONS = """\
def of_predictions(metric):
    update = metric.update_state
    metric.update_state = lambda y, p, sample_weight=None: update(p, sample_weight)
    return metric
"""
_PY_DATASET = """\
class Batches(keras.utils.PyDataset):
    def __len__(self):
        return len(batches)

    def __getitem__(self, index):
        return batches[index]
"""


def source(program: KerasProgram) -> str:
    building = "\n".join(_model(program))
    resuming = next((name for name in program.chosen if name in RESUMING), None)
    imports = "import keras\nimport numpy as np\n"
    if program.backend == "tensorflow":
        imports += "import tensorflow as tf\n"
    body = ["keras.backend.clear_session(free_memory=False)"]
    if "of_predictions" in building:
        body.append(_OF_PREDICTIONS)
    body += [_placed(program, RESUMING[resuming][0] if resuming else "usual", building) + "\n"]
    body += [*_data(program), *(_resumed(program, resuming) if resuming else ())]
    body += ["\nvalues = {}", *_methods(program), "return values"]
    return (
        f"{imports}\n\ndef run(devices, random):\n{textwrap.indent(chr(10).join(body), '    ')}\n"
    )


def _placed(program: KerasProgram, place: str, code: str) -> str:
    """Returns code that makes or loads a model, under the distribution of one of `_PLACES`."""
    if program.backend == "tensorflow":
        scope = f"{_ON_TENSORFLOW}with strategy.scope():\n"
        return code if place == "one" else scope + textwrap.indent(code, "    ")
    if place == "one":
        return f"keras.distribution.set_distribution(None)\n{code}"
    splits_model = ("ModelParallel" in program.chosen) != (place == "other")
    return (_MODEL_PARALLEL if splits_model else _DATA_PARALLEL) + code


def _resumed(program: KerasProgram, setting: str) -> Iterator[str]:
    save, load = 'model.save("model.keras")', 'model = keras.saving.load_model("model.keras")'
    if setting.startswith("weights"):
        yield save
        save = 'model.save_weights("model.weights.h5")'
        load += '\nmodel.load_weights("model.weights.h5")'
    if not (program.trains_per_replica or program.loss_is_per_replica):
        yield f"model.fit({_arguments(program, 'fit')}, shuffle=False)"
    yield save
    yield _placed(program, RESUMING[setting][1], load)


def _task(program: KerasProgram) -> str:
    judging = [*program.of_role("loss"), *program.of_role("metric")]
    return judging[0].inputs[0] if judging else "regression"


def _input(program: KerasProgram) -> tuple[list[int], str]:
    """Returns the shape of one input example, and its kind."""
    form = "5,4" if _mask(program) or _task(program) == "transcripts" else "6"
    if layers := program.of_role("layer"):
        form = layers[0].inputs[0]
    sides, _, kind = form.partition(":")
    return [int(side) for side in sides.split(",")], kind


def _mask(program: KerasProgram) -> str | None:
    return next((name for name in program.chosen if name in SETTINGS[0]), None)


def _sizes(program: KerasProgram) -> tuple[int, int]:
    """Returns the batch size, and the number of examples in the data set."""
    batch = 4 * program.devices + ("uneven batch_size" in program.chosen)
    last = {
        "short last batch": program.devices,
        "uneven last batch": program.devices + 1,
        "last batch of one row": 1,
    }
    rest = next((rows for name, rows in last.items() if name in program.chosen), batch)
    if program.trains_per_replica and program.has_batch_statistics:
        return batch, batch  # after one step, the weights are no longer the same
    return batch, (_STEPS - 1) * batch + rest


def _model(program: KerasProgram) -> Iterator[str]:
    policies = [call.template for call in program.of_role("policy")]
    quantized = [mode for mode in policies if mode in ("int8", "int4", "float8")]
    if policies and not quantized:
        yield f'keras.config.set_dtype_policy("{policies[0]}")'
    yield from _layers(program)
    activation, loss, _ = _TASKS[_task(program)]
    head = f'keras.layers.Dense(3, "{activation}")' if activation else "keras.layers.Dense(3)"
    has_two = "two outputs" in program.chosen
    outputs = f"[{head}(hidden), {head}(hidden)]" if has_two else f"{head}(hidden)"
    yield f"model = keras.Model(inputs, {outputs})"
    but_drawn_kernel = "[1:]" if program.of_role("initializer") else ""
    yield f"for weight in model.trainable_weights{but_drawn_kernel}:"
    yield "    weight.assign(random.normal(0, 0.3, weight.shape).astype(weight.dtype))"
    if quantized:
        yield f'model.quantize("{quantized[0]}")'
    loss = next((call.code for call in program.of_role("loss")), f'"{loss}"')
    words = [_optimizer(program), f"[{loss}, {loss}], loss_weights=[1, 0.5]" if has_two else loss]
    if metrics := ", ".join(call.code for call in program.of_role("metric")):
        keyword = "weighted_metrics" if "sample_weight" in program.chosen else "metrics"
        words.append(f"{keyword}=[[{metrics}], []]" if has_two else f"{keyword}=[{metrics}]")
    words += (name for name in program.chosen if "=" in name)
    if program.backend == "tensorflow" and "jit_compile=True" not in program.chosen:
        # On GPUs the default is XLA without a strategy, and no XLA with one.
        words.append("jit_compile=False")
    yield f"model.compile({', '.join(words)})"
    if "saved and loaded" in program.chosen:
        yield 'model.save("model.keras")\nmodel = keras.saving.load_model("model.keras")'


def _layers(program: KerasProgram) -> Iterator[str]:
    sides, kind = _input(program)
    layers = program.of_role("layer")
    words = [str(sides)]
    if kind in _DTYPES:
        words.append(f'dtype="{_DTYPES[kind]}"')
    if any("stateful=True" in call.options for call in layers):
        words.append(f"batch_size={_sizes(program)[0]}")
    yield f"hidden = inputs = keras.Input({', '.join(words)})"
    if _mask(program) and kind not in _INPUTS:
        yield "hidden = keras.layers.Masking()(hidden)"
    if kind not in _INPUTS and not (layers and "preprocesses" in layers[0].traits):
        drawn = "".join(f"kernel_initializer={c.code}, " for c in program.of_role("initializer"))
        yield f'hidden = keras.layers.Dense({sides[-1]}, {drawn}name="first")(hidden)'
    for call in layers:
        takes = call.inputs[0].partition(":")[2]
        operands = {"attends": "hidden, hidden", "crossed": "[hidden, hidden]"}.get(takes, "hidden")
        if takes == "pair":
            operands = '[hidden, keras.layers.Activation("tanh")(hidden)]'
        first = "[0]" if {"return_state=True", "merge_mode=None"} & set(call.options) else ""
        yield f"hidden = {call.code}({operands}){first}"
    if kind == "image":
        yield "hidden = keras.layers.Rescaling(1 / 255)(hidden)"
    elif kind in _DTYPES and "preprocesses" in layers[0].traits:
        yield 'hidden = keras.ops.cast(hidden, "float32")'
    if _mask(program) == "pooled mask":
        yield "if len(hidden.shape) == 3:"
        yield "    hidden = keras.layers.GlobalAveragePooling1D()(hidden)"


def _optimizer(program: KerasProgram) -> str:
    code = next((call.code for call in program.of_role("optimizer")), "keras.optimizers.SGD(0.05)")
    schedules = program.of_role("schedule")
    return code.replace("0.05", schedules[0].code, 1) if schedules else code


def _data(program: KerasProgram) -> Iterator[str]:
    (sides, kind), (batch, rows) = _input(program), _sizes(program)
    draw = _INPUTS.get(kind, 'random.normal(size={shape}).astype("float32")')
    yield f"x = {draw.format(shape=(rows, *sides))}"
    if _mask(program) == "even mask":
        yield f"x[np.arange({sides[0]}) > np.arange({rows})[:, None] % 4] = 0"
    elif _mask(program) and sides[0] > 1:
        yield f"x[np.arange({sides[0]}) > random.randint(0, {sides[0]}, ({rows}, 1))] = 0"
    if "huge last row" in program.chosen:
        yield f"x[{batch - 1}] *= 1000"
    yield f"shape = ({rows}, *model.outputs[0].shape[1:])"
    yield f'y = {_TASKS[_task(program)][2]}.astype("float32")'
    parts = ["x", "(y, y)" if "two outputs" in program.chosen else "y"]
    if "sample_weight" in program.chosen:
        parts.append(f'random.uniform(0, 2, {rows}).astype("float32")')
    yield f"data = ({', '.join(parts)})"
    if not set(SETTINGS[3][1:]).isdisjoint(program.chosen):
        yield f"cuts = [slice(start, start + {batch}) for start in range(0, {rows}, {batch})]"
        yield "batches = [keras.tree.map_structure(lambda v: v[cut], data) for cut in cuts]"
    if "PyDataset" in program.chosen:
        yield "\n" + _PY_DATASET


def _arguments(program: KerasProgram, method: str) -> str:
    batch = _sizes(program)[0]
    sources = {
        "tf.data.Dataset": f"tf.data.Dataset.from_tensor_slices(data).batch({batch})",
        "PyDataset": "Batches()",
        "generator": "(batch for batch in batches)",
    }
    for name, code in sources.items():
        if name in program.chosen:
            return f"{code}, verbose=0"
    if method == "predict":
        return f"x, batch_size={batch}, verbose=0"
    weights = ", sample_weight=data[2]" if "sample_weight" in program.chosen else ""
    return f"x, data[1]{weights}, batch_size={batch}, verbose=0"


def _methods(program: KerasProgram) -> Iterator[str]:
    by_batch = "on_batch methods" in program.chosen
    if "predict" in program.methods:
        call = f"predict({_arguments(program, 'predict')})"
        call = "predict_on_batch(batches[0][0])" if by_batch else call
        first = "[0]" if "two outputs" in program.chosen else ""
        yield f'values["predict/outputs"] = model.{call}{first}'
    if "evaluate" in program.methods:
        call = f"evaluate({_arguments(program, 'evaluate')}, return_dict=True)"
        yield f"logs = model.{'test_on_batch(*batches[0], return_dict=True)' if by_batch else call}"
        if not program.loss_is_per_replica:
            yield 'values.update({f"evaluate/{name}": value for name, value in logs.items()})'
    if "fit" in program.methods:
        yield from _fit(program, by_batch)


def _fit(program: KerasProgram, by_batch: bool) -> Iterator[str]:
    words = [_arguments(program, "fit"), "shuffle=False"]
    if "class_weight" in program.chosen:
        words.append("class_weight={0: 0.5, 1: 1, 2: 3}")
    if "validation_data" in program.chosen:
        words.append("validation_data=data")
    yield "before = model.get_weights()"
    if by_batch:
        yield "logs = [model.train_on_batch(*batch, return_dict=True) for batch in batches][-1]"
    else:
        yield f"logs = model.fit({', '.join(words)}).history"
    changes = (
        "for i, (weight, old, new) in enumerate(zip(model.weights, before, model.get_weights())):"
    )
    if program.loss_is_per_replica:
        return
    if program.trains_per_replica and program.uses_framework_rng:
        yield 'values["logs/finite"] = np.isfinite(logs["loss"]).all()'
    elif program.trains_per_replica:
        # Whatever rows each replica has, their mean is that of the whole batch.
        yield 'means = [weight for weight in model.weights if weight.name == "moving_mean"]'
        yield 'values["state/moving_mean"] = means[0].numpy()'
    else:
        yield changes
        yield '    part = "update" if weight.trainable else "state"'
        yield '    values[f"{part}/{i}_{weight.name}"] = new - old'
        yield "for i, variable in enumerate(model.optimizer.variables):"
        yield '    values[f"optimizer/{i}_{variable.name}"] = variable.numpy()'
        yield 'values.update({f"logs/{name}": value for name, value in logs.items()})'
