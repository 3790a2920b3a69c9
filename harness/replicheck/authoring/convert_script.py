"""Makes a user's script take its devices from the probe."""

import ast
import re
from collections.abc import Iterable

from replicheck.model.frameworks import FRAMEWORKS
from replicheck.support.python_source import ParsedScript, imported_by

_SETS_DEVICES = re.compile(
    r"xla_force_host_platform_device_count|jax_num_cpu_devices|set_n_cpu_devices"
    r"|set_host_device_count|set_(logical|virtual)_device_configuration|CUDA_VISIBLE_DEVICES"
)
_GRAPH_MODE = re.compile(r"\bSession\(|multi_gpu_model|disable_v2_behavior|tf\.placeholder\(")
_ON_JAX = re.compile(r"""KERAS_BACKEND\W+jax|keras\.distribution|import distribution\b""")
_RECORDING = """
# TODO: record what must be the same on 1 device and on N, such as each step's update:
# replicheck_probe.record("step0/update", after - before)
"""


def framework_of(sources: Iterable[ParsedScript]) -> str | None:
    """Guesses the framework of a script and its modules, by their imports and their calls."""
    sources = list(sources)
    imports = {name for source in sources for name in source.imports()}
    text = "\n".join(source.text for source in sources)
    if "keras" in imports and _ON_JAX.search(text):
        return "keras-jax"
    if imports & {"jax", "flax"}:
        return "keras-jax" if "keras" in imports else "jax"
    if not imports & {"tensorflow", "keras"}:
        for row in FRAMEWORKS.values():
            if imports.issuperset(row.packages):
                return row.name
        return None
    if _GRAPH_MODE.search(text):
        return "tf1"
    return "keras-tensorflow" if "keras" in text else "tf2"


def with_probe_devices(source: ParsedScript, is_main: bool) -> tuple[str, list[str]]:
    """Edits a file to take its devices from the probe. Returns its text, and a line per change."""
    changes = []
    uses = []  # the lines that need replicheck_probe
    if is_main:
        uses.append(source.text.count("\n") + 1)  # the `record` call that the user is to add
    for node in ast.walk(source.tree):
        is_simple = isinstance(node, ast.Assign | ast.AugAssign | ast.Expr)
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            continue
        if is_simple and isinstance(node, ast.stmt) and _SETS_DEVICES.search(source.segment(node)):
            # A name that it binds may be used further on.
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                continue
            source.replace(node, "pass  # the devices are set up before the first line")
            changes.append(f"line {node.lineno} no longer sets up devices")
        elif isinstance(node, ast.Call) and _give_devices(source, node):
            uses.append(node.lineno)
            changes.append(f"line {node.lineno} takes its devices from replicheck_probe")
    if uses and "replicheck_probe" not in source.imports():
        source.insert_before(_after_imports(source, min(uses)), "\nimport replicheck_probe\n")
    text = source.edited()
    if is_main and not re.search(r"\brecord\(", source.text):
        text += _RECORDING
    return text, changes


def _give_devices(source: ParsedScript, call: ast.Call) -> bool:
    """Rewrites a call that chooses devices to use the probe's. Returns whether it was one."""
    name = ast.unparse(call.func)
    if name.rpartition(".")[2] == "MirroredStrategy":
        others = [source.segment(argument) for argument in call.args[1:]]
        others += [ast.unparse(keyword) for keyword in call.keywords if keyword.arg != "devices"]
        source.replace(call, f"{name}({', '.join(['replicheck_probe.devices()', *others])})")
        return True
    if name.rpartition(".")[2] == "multi_gpu_model" and call.args:
        model, count = source.segment(call.args[0]), "replicheck_probe.device_count()"
        others = [source.segment(argument) for argument in call.args[2:]]
        others += [ast.unparse(keyword) for keyword in call.keywords if keyword.arg != "gpus"]
        wrapped = f"{name}({', '.join([model, count, *others])})"
        source.replace(call, f"({wrapped} if {count} > 1 else {model})")  # it refuses 1
        return True
    return False


def _after_imports(source: ParsedScript, first_use: int) -> int:
    """The line after the last import that comes early enough, or else after the docstring."""
    body = source.tree.body
    earlier = [s for s in body if imported_by(s) and (s.end_lineno or 0) < first_use]
    if earlier:
        return (earlier[-1].end_lineno or 0) + 1
    if ast.get_docstring(source.tree):
        return (body[0].end_lineno or 0) + 1
    return 1
