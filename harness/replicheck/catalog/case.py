"""A case as a workload: its `case.toml` and the scripts beside it."""

from __future__ import annotations

import ast
import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import unified_diff
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from replicheck.catalog.case_file import CaseFile
from replicheck.model.case_record import CaseRecord
from replicheck.model.expectation import Expectation
from replicheck.model.frameworks import FRAMEWORKS, Framework
from replicheck.model.workload import REFERENCE, Workload
from replicheck.support import digests, tomlfile
from replicheck.support.errors import BadInput, unknown_name
from replicheck.support.paths import BUILT_IN, display_path

if TYPE_CHECKING:
    from replicheck.model.cell import Cell
    from replicheck.model.outcome import Evidence
    from replicheck.model.verdict import Judgement


@dataclass(frozen=True)
class Case(Workload):
    """A documented failure with its fix, or a guard that has to keep working."""

    spec: CaseFile
    has_reference: bool

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def file(self) -> Path:
        return self.folder / "case.toml"

    @property
    def is_built_in(self) -> bool:
        return self.folder.parent == BUILT_IN / "cases"

    def script(self, variant: str) -> Path:
        return self.folder / f"{variant}.py"

    @property
    def workaround(self) -> str:
        """The first paragraph of the docstring of its fixed.py."""
        try:
            docstring = ast.get_docstring(ast.parse(self.script("fixed").read_bytes()))
        except (SyntaxError, ValueError):
            docstring = None
        return (docstring or "See fixed.py.").split("\n\n")[0]

    @property
    def reference_variant(self) -> str:
        return REFERENCE if self.has_reference else "fixed"

    @property
    def default_stack(self) -> str:
        return self.spec.stacks[0]

    @property
    def requires(self) -> dict[str, str]:
        """The `requires` of case.toml, plus any version of each framework package it omits."""
        return dict.fromkeys(self.framework.packages, "") | self.spec.requires

    @property
    def deciding_packages(self) -> list[str]:
        """The packages whose version decides the bug: those of its `when`s, or its framework."""
        named = {name for expectation in self.spec.expect for name in expectation.when}
        return sorted(named) or [self.framework.packages[-1]]

    @property
    def device_counts(self) -> Sequence[int] | None:
        return self.spec.devices

    @property
    def processes(self) -> int:
        return self.spec.processes

    @property
    def deadline(self) -> float:
        return self.spec.deadline

    def probe_request(self, variant: str, folder: PurePath) -> dict[str, object]:
        return {"script": str(folder / f"{variant}.py"), "check": None}

    @property
    def framework(self) -> Framework:
        return FRAMEWORKS[self.spec.framework]

    @property
    def read_only_folder(self) -> Path:
        return self.folder

    def digest(self) -> str:
        """A digest of every file in its folder, through links."""
        return digests.of_folder(self.folder)[:16]

    @property
    def expectations(self) -> Sequence[Expectation]:
        return self.spec.expect

    @property
    def rtol(self) -> float | None:
        return self.spec.rtol

    @property
    def atol(self) -> float | None:
        return self.spec.atol

    def error_in(self, cell: Cell, evidence: Evidence) -> str | None:
        from replicheck.judge import case_verdict  # NumPy would make `list` slow to start

        judgement = case_verdict.without_values(cell, evidence)
        return judgement.reason if judgement and judgement.verdict == "error" else None

    def judge_reference(self, cell: Cell, evidence: Evidence) -> Judgement:
        from replicheck.judge import case_verdict

        return case_verdict.judge_reference(cell, evidence)

    def judge(self, cell: Cell, evidence: Evidence, reference: Evidence) -> Judgement:
        from replicheck.judge import case_verdict

        return case_verdict.judge(cell, evidence, reference)

    def rerun_command(self, cell: Cell, flags: Sequence[str], repeat: int) -> list[str]:
        variant, devices = cell.variant, cell.devices
        if cell.is_reference:  # any cell that is not skipped runs the reference too
            variant, devices = "fixed", min(self.spec.devices or [1])
        words = ["replicheck", "run", self.name, "--variant", variant]
        words += [*cell.stack.flags, "--devices", str(devices), *flags]
        if repeat != 1:
            words += ["--repeat", str(repeat)]
        if not self.is_built_in:
            words += ["--cases", str(self.folder.parent)]
        return words

    def case_record(self) -> CaseRecord:
        return CaseRecord(
            digest=self._scripts_digest(),
            files_digest=self.digest(),
            package=self.deciding_packages[0],
            diffs={name: self.diff_to_fix(name) for name in self.variants if name != "fixed"},
        )

    def diff_to_fix(self, variant: str) -> str:
        """The unified diff from the variant to fixed.py."""
        texts = (self.script(name).read_text("utf-8-sig", "replace") for name in (variant, "fixed"))
        before, after = (text.splitlines() for text in texts)
        return "\n".join(unified_diff(before, after, f"{variant}.py", "fixed.py", lineterm=""))

    def _scripts_digest(self) -> str:
        """A digest of case.toml and the scripts only, which is what the first release recorded."""
        files = [self.file, *sorted(self.folder.rglob("*.py"))]
        parts = (part for path in files for part in (os.fsencode(path.name), path.read_bytes()))
        return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]


def check_name(path: Path) -> None:
    """Refuses a name that could not be a part of a cell id, a folder or a command."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]*", path.name):
        raise BadInput(
            f"{display_path(path)}: rename it; a name has only letters, digits, _ . and -"
        )


def load_case(folder: Path) -> Case:
    """Reads a case's folder, and checks that its scripts fit its case.toml."""
    check_name(folder)
    file = folder / "case.toml"
    spec = tomlfile.read(file, CaseFile)
    scripts = {path.stem for path in folder.glob("*.py")}
    for i, expectation in enumerate(spec.expect):
        if expectation.variant not in scripts - {REFERENCE}:
            problem = unknown_name("script", expectation.variant, scripts - {REFERENCE})
            raise BadInput(f"{display_path(file)}: expect[{i}].variant: {problem}")
    repros = sorted(name for name in scripts if name.startswith("repro"))
    fixes = sorted(name for name in scripts if name.startswith("fixed"))
    if "fixed" not in fixes:
        raise BadInput(f"{display_path(folder)}: has no fixed.py; every case needs one")
    if spec.kind == "guard" and repros:
        raise BadInput(f'{display_path(file)}: kind: is "guard", but the folder has {repros[0]}.py')
    if spec.kind != "guard" and not repros:
        raise BadInput(
            f'{display_path(file)}: kind: is "{spec.kind}", but the folder has no repro.py'
        )
    variants = tuple(dict.fromkeys([*repros, *fixes, *(e.variant for e in spec.expect)]))
    case = Case(folder, variants, spec, has_reference=REFERENCE in scripts)
    for variant in variants:
        check_name(case.script(variant))
    return case
