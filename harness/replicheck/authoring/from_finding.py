"""`new --finding`: turns a sweep's finding into a case, with the symptom that it shows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import tomlkit

from replicheck.authoring import scaffold
from replicheck.authoring.new_case import NewCase, free_folder, write_case
from replicheck.authoring.verify import record_symptoms
from replicheck.catalog.catalog import Catalog
from replicheck.execute.options import RunOptions
from replicheck.model.frameworks import FRAMEWORKS
from replicheck.model.stack import Stack
from replicheck.record import sweep_json
from replicheck.record.summary import devices_in_words
from replicheck.record.sweep_json import Finding, Sweep, read_sweep
from replicheck.support.errors import BadInput, unknown_name
from replicheck.support.paths import display_path
from replicheck.support.progress import Progress
from replicheck.support.text import code_span

_ON_ALL = "values = run({devices}, np.random.RandomState(0))"
_JOINING = """\
cluster = replicheck_probe.cluster()
if len(cluster.workers) > 1:
    join(cluster.rank, len(cluster.workers), cluster.coordinator)
"""
_ON_EACH = """\
for device in replicheck_probe.devices():
    with {placing}(device):
        {seeding}values = run([device], np.random.RandomState(0))"""
_SEEDING = "keras.utils.set_random_seed(0)\n"
_RECORDING = """
for name, value in values.items():
    replicheck_probe.record(name, value)
"""
_README = """\
# {title}

## Symptom

On {devices} {kind}: {details}. One device works. `replicheck sweep` found it on {versions}.

## Cause

{cause}

## Fix

{fix}

## How the miniature departs from the report

There is no report yet: the program is the sweep's own.
"""
_NOTHING_SPLIT = "`fixed.py` does the whole work on each device. That is a workaround, and no fix."


def case_of_finding(
    name: str,
    script: Path,
    references: Sequence[str],
    python: str | None,
    cases: Path | None,
    progress: Progress,
) -> NewCase:
    """Writes the case, runs its repro, and writes what that did into case.toml."""
    folder = free_folder(name, cases)
    sweep, finding = _read(script)
    if not references:
        references, python = [sweep.reference], python or sweep.python
    made = write_case(
        folder,
        FRAMEWORKS[sweep.suite],
        references,
        python,
        lambda stacks: _files(sweep, finding, stacks),
    )
    (recorded,) = record_symptoms(Catalog(folder.parent), [name], RunOptions(), progress)
    changes = [f"{expectation.cells}: {expectation.symptom}" for expectation in recorded.written]
    nothing = recorded.problem or "repro.py did not fail on virtual devices"
    return replace(made, changes=changes or [f"no symptom was written: {nothing}"])


def _read(script: Path) -> tuple[Sweep, Finding]:
    record = script.absolute().parent.parent / sweep_json.FILE
    if not record.is_file():
        raise BadInput(f"--finding: {display_path(script)} is not in a sweep's findings/")
    sweep = read_sweep(record)
    if sweep.suite not in FRAMEWORKS:
        raise BadInput(f"{display_path(record)}: {unknown_name('suite', sweep.suite, FRAMEWORKS)}")
    by_id = {finding.id: finding for finding in sweep.findings}
    if script.stem not in by_id:
        raise BadInput(f"--finding: {unknown_name('finding', script.stem, by_id)}")
    return sweep, by_id[script.stem]


def _files(sweep: Sweep, finding: Finding, stacks: Mapping[str, Stack]) -> dict[str, str]:
    framework = FRAMEWORKS[sweep.suite]
    has_two = "\ndef join(" in finding.program
    seeding = _SEEDING if "keras" in framework.packages else ""
    on_all = _ON_ALL.format(devices="jax.devices()" if has_two else "replicheck_probe.devices()")
    repro = _variant(finding.program, _JOINING * has_two + seeding + on_all)
    if finding.workaround:
        fixed = _variant(finding.workaround, on_all)
    else:
        placing = "jax.default_device" if framework.backend == "jax" else "tf.device"
        on_each = _ON_EACH.format(placing=placing, seeding=seeding and seeding + " " * 8)
        fixed = _variant(finding.program, on_each)
    files = scaffold.case_files(framework, stacks, repro) | {"repro.py": repro, "fixed.py": fixed}
    document = tomlkit.parse(files["case.toml"])
    if has_two:
        document["processes"] = 2
    document["title"] = f"On several devices, {finding.title} {finding.symptom}"
    document["devices"] = [1, sweep.devices]
    document["sweep"] = [tomlkit.string(re.escape(finding.signature).replace("\\ ", " "))]
    if finding.symptom == "hangs":
        document["deadline"] = 30
    files["case.toml"] = tomlkit.dumps(document)
    files["README.md"] = _README.format(
        title=code_span(finding.title),
        devices=sweep.devices,
        kind=devices_in_words(sweep.device_kind),
        details=code_span(finding.details),
        versions=", ".join(f"{name} {sweep.packages[name]}" for name in framework.packages),
        cause=f"It is not known. The programs that show it use {code_span(finding.signature)}.",
        fix=_NOTHING_SPLIT,
    )
    return files


def _variant(program: str, running: str) -> str:
    imports, _, functions = program.partition("\n\n\ndef ")
    if "jax." in running and "import jax\n" not in imports:
        imports = f"import jax\n{imports}"
    return f"{imports}\n\nimport replicheck_probe\n\n\ndef {functions}\n\n{running}{_RECORDING}"
