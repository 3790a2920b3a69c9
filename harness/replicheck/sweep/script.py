"""A finding's stand-alone script, and whether a run of it failed as the finding says."""

import textwrap
from pathlib import Path

import jinja2

from replicheck.model.expectation import DeviceKind
from replicheck.model.frameworks import Framework
from replicheck.model.stack import Stack
from replicheck.record.summary import devices_in_words
from replicheck.support.text import printable
from replicheck.sweep.batch import HANG_SECONDS
from replicheck.sweep.shrinking import ShrunkFailure

_ONE_WORKED = "It works on one device."
_DIFFERS = "several devices differ from one"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


def stand_alone(found: ShrunkFailure, framework: Framework, stack: Stack, kind: DeviceKind) -> str:
    """A script that runs the program on one device and on several, and fails as it did."""
    program, result = found.program, found.result
    details = result.details if result.symptom == "differs" else f"it {result.details}"
    versions = ", ".join(f"{name} {stack.packages[name]}" for name in framework.packages)
    paragraphs = [
        program.title,
        f"On {program.devices} {devices_in_words(kind)}, {details}",
        f"Found by `replicheck sweep` on {versions}. It runs with `python` alone.",
    ]
    limits = {name: float(f"{limit:.3g}") for name, limit in result.limits.items()}
    return _TEMPLATES.get_template("script.py.jinja").render(
        heading="\n#\n".join(map(_comment, paragraphs)),
        devices=program.devices,
        processes=program.processes,
        on_gpus=kind == "gpu",
        backend=framework.backend,
        keras="keras" in framework.packages,
        source=program.source(),
        limits=dict(list(limits.items())[:3]),
        expects_nan=program.expects_nan,
        hang_seconds=HANG_SECONDS,
        one_worked=_ONE_WORKED,
        differs=_DIFFERS,
    )


def fails_alike(found: ShrunkFailure, status: int, output: str) -> bool:
    if not status or _ONE_WORKED not in output:
        return False
    failed = found.result.failed_run
    if failed is None:
        return f"AssertionError: {_DIFFERS}" in output
    if failed.outcome.kind == "hung":
        return "Timeout (" in output
    return status < 0 if failed.outcome.kind == "crashed" else str(failed.outcome.type) in output


def _comment(text: str) -> str:
    return textwrap.fill(printable(text), 100, initial_indent="# ", subsequent_indent="# ")
