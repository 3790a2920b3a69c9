"""A cell's scripts with their own device set-up, and with a check where the bug is silent."""

import ast
import io
import json
import pprint
from pathlib import Path

import jinja2
import numpy as np

from replicheck.catalog.case import Case
from replicheck.export.inlining import SET_UP, joined, without_probe
from replicheck.judge.arrays import wide
from replicheck.judge.observed_symptom import ObservedCell
from replicheck.judge.tolerance import FixedTolerance
from replicheck.model.cell import Cell
from replicheck.model.expectation import Crashes, Diverges, Hangs, Symptom
from replicheck.model.versions import unmet
from replicheck.support import paths
from replicheck.support.errors import BadInput
from replicheck.support.python_source import ParsedScript, local_modules, read_source

_ADAPTERS_IN_TEMPLATE = ("tf1", "tf2", "jax")
_INLINE_NUMBERS = 256
_EXPECTED_FILE = "expected.npy"
_AS_MODULE = f"\nglobals().update(vars({SET_UP}))\n"


def standalone(case: Case, observed: ObservedCell, symptom: Symptom) -> dict[str, bytes]:
    """The failing script as repro.py, the fix as fixed.py, and what they need beside them."""
    cell, spec = observed.cell, case.spec
    if case.framework.adapter not in _ADAPTERS_IN_TEMPLATE:
        raise BadInput(f"{case.name}: export has no device set-up for {spec.framework}")
    files: dict[str, bytes] = {}
    wrong = _value_check(observed, symptom.value, files) if isinstance(symptom, Diverges) else None
    template = Path(__file__).with_name("setup.py.jinja").read_text(encoding="utf-8")
    set_up = jinja2.Template(template, trim_blocks=True, keep_trailing_newline=True).render(
        framework=case.framework,
        keras="keras" in cell.stack.packages and spec.framework != "jax",
        bridge=_keras_bridge(cell) if case.framework.adapter == "tf1" else None,
        devices=cell.devices,
        processes=spec.processes,
        hangs=isinstance(symptom, Hangs),
        crashes=isinstance(symptom, Crashes),
        deadline=f"{spec.deadline:g}",
        wrong=wrong,
    )
    texts: dict[str, str] = {}
    for name, variant in (("repro.py", cell.variant), ("fixed.py", "fixed")):
        path = case.script(variant)
        script = without_probe(read_source(path).text)
        modules = {file: without_probe(s.text) for file, s in local_modules(path).items()}
        by_name = {str(file).removesuffix(".py"): text for file, text in modules.items()}
        if whole := joined(script, by_name, set_up):
            texts[name] = whole
        else:
            texts[name] = _importing_set_up(script)
            texts[f"{SET_UP}.py"] = set_up + _AS_MODULE
            texts |= {str(file): text for file, text in modules.items()}
    return files | {name: text.encode() for name, text in texts.items()}


def _keras_bridge(cell: Cell) -> str | None:
    """The source of the probe's bridge, if the stack has an old Keras on TensorFlow 2."""
    if unmet({"tensorflow": ">=2", "keras": "<2.3"}, cell.stack.packages):
        return None
    source = read_source(paths.PROBE / "_frameworks/keras_bridge.py")
    return source.segment(source.tree.body[-1])


def _value_check(observed: ObservedCell, name: str, files: dict[str, bytes]) -> dict[str, str]:
    """The template's fields for checking the value `name`. A large one is added to `files`."""
    wanted = wide(observed.expected[name])
    tolerance = FixedTolerance.of(observed.cell.workload)
    is_exact = (
        observed.expected[name].dtype.kind in "biu"
        and observed.evidence.values[name].dtype.kind in "biu"
    )
    if wanted.size <= _INLINE_NUMBERS and wanted.dtype.kind != "c":
        numbers = np.vectorize(lambda number: float(f"{number:.9g}"))(wanted)
        listed = pprint.pformat((wanted if is_exact else numbers).tolist(), width=96, compact=True)
        value = "numpy.array(\n    {}\n)".format(listed.replace("\n", "\n    "))
    else:
        buffer = io.BytesIO()
        np.save(buffer, wanted)
        files[_EXPECTED_FILE] = buffer.getvalue()
        value = f'numpy.load(os.path.join(os.path.dirname(__file__), "{_EXPECTED_FILE}"))'
    recorded_name = name.partition("/")[2] if observed.cell.ranks else name
    return {
        "name": json.dumps(recorded_name, ensure_ascii=False),
        "value": value,
        "rtol": "0" if is_exact else f"{tolerance.rtol:g}",
        "atol": "0" if is_exact else f"{tolerance.atol_for(wanted):.3g}",
    }


def _importing_set_up(script: str) -> str:
    """Makes the script import the device set-up first, before any framework."""
    source = ParsedScript(script)
    body = source.tree.body
    if ast.get_docstring(source.tree):
        body = body[1:]
    after_future = [s for s in body if getattr(s, "module", None) != "__future__"]
    if not after_future:
        return f"{script}import {SET_UP}\n"
    first = after_future[0]
    decorators = getattr(first, "decorator_list", ())
    source.insert_before(min(node.lineno for node in (first, *decorators)), f"import {SET_UP}\n")
    return source.edited()
