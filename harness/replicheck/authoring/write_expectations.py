"""Writes observed symptoms into `case.toml`, and leaves the rest of the file as it was typed."""

import itertools
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from packaging.version import Version
from pydantic import ValidationError
from tomlkit.exceptions import InvalidStringError

from replicheck.catalog.case import Case
from replicheck.catalog.case_file import CaseFile
from replicheck.judge.observed_symptom import ObservedCell, in_common, symptom_of, without_numbers
from replicheck.model.expectation import SYMPTOMS, Expectation, Symptom
from replicheck.model.verdict import FINDINGS
from replicheck.support.grouping import grouped
from replicheck.support.tomlfile import first_problem


class CannotRecord(Exception):
    """What was observed cannot be written as expectations."""


@dataclass(frozen=True)
class Recorded:
    """What a command did to one case.toml."""

    file: Path
    written: Sequence[Expectation] = ()
    problem: str | None = None  # why nothing could be written


def with_observed_symptoms(
    case: Case, text: str, observed: Sequence[ObservedCell]
) -> tuple[str, list[Expectation]]:
    """Adds the observed symptoms to the text of case.toml. Returns it, and the new expectations.

    A fix that fails never gets an expectation.
    """
    document = tomlkit.parse(text if text.endswith("\n") else text + "\n")
    written: list[Expectation] = []
    failing = [s for s in observed if not s.cell.variant.startswith("fixed")]
    for variant, cells in grouped(failing, lambda s: s.cell.variant).items():
        for index, covered in grouped(cells, _covering).items():
            if not any(s.verdict in FINDINGS for s in covered):
                continue
            old = Expectation.model_construct(variant=variant)
            if index is not None:
                old = case.spec.expect[index]
            for n, new in enumerate(_expectations(case, old, covered, cells)):
                if n == 0 and index is not None:
                    _update(document["expect"][index], old, new)
                else:
                    _append(document, new)
                _require(document, case, new, observed)
                written.append(new)
    return _validated(document, written), written


def with_gpu_results(
    case: Case, text: str, settled: Mapping[int, Sequence[ObservedCell]], gpu_run: str
) -> tuple[str, list[Expectation]]:
    """Settles the expectations with these indices by their cells on GPUs.

    One that GPUs reproduce stays for both kinds of device. Any other is limited to the CPU, and
    what the GPUs did in its place, if they failed at all, gets expectations of its own.
    """
    document = tomlkit.parse(text if text.endswith("\n") else text + "\n")
    written: list[Expectation] = []
    for index, cells in settled.items():
        table = document["expect"][index]
        del table["not_established_on_gpus"]
        table["gpu_run"] = gpu_run
        changes = {"not_established_on_gpus": None, "gpu_run": gpu_run}
        old = case.spec.expect[index].model_copy(update=changes)
        if all(observed.verdict == "reproduced" for observed in cells):
            written.append(old)
            continue
        table["device_kind"] = "cpu"
        written.append(old.model_copy(update={"device_kind": "cpu"}))
        for new in _expectations(case, old.model_copy(update={"device_kind": "gpu"}), cells, cells):
            _append(document, new)
            _require(document, case, new, cells)
            written.append(new)
    return _validated(document, written), written


def _require(
    document: tomlkit.TOMLDocument, case: Case, new: Expectation, observed: Sequence[ObservedCell]
) -> None:
    """Adds to `requires` the packages of the expectation's `when` that it lacks."""
    for package in new.when.keys() - case.spec.requires.keys():
        requires = document.setdefault("requires", tomlkit.inline_table())
        requires[package] = f">={min(_version(s, package) for s in observed)}"


def _validated(document: tomlkit.TOMLDocument, written: Sequence[Expectation]) -> str:
    try:
        CaseFile.model_validate(tomllib.loads(result := tomlkit.dumps(document)))
    except ValidationError as error:
        symptoms = "; ".join(str(new.symptom) for new in written)
        raise CannotRecord(f"with what was seen ({symptoms}), {first_problem(error)}") from None
    return result


def _covering(observed: ObservedCell) -> int | None:
    """The index of the expectation that covers the cell, if any does."""
    for index, expectation in enumerate(observed.cell.workload.expectations):
        if expectation.symptom is observed.cell.symptom:
            return index
    return None


def _version(observed: ObservedCell, package: str) -> Version:
    return Version(observed.cell.stack.packages[package])


def _expectations(
    case: Case,
    old: Expectation,
    covered: Sequence[ObservedCell],
    of_variant: Sequence[ObservedCell],
) -> list[Expectation]:
    """Makes the expectations that describe the `covered` cells, to take the place of `old`."""
    symptoms = {observed.cell.id: symptom_of(observed) for observed in covered}
    spans: list[tuple[dict[str, str], int, Symptom]] = []
    for count, cells in grouped(of_variant, lambda s: s.cell.devices).items():
        if any(observed.cell.symptom for observed in covered):
            # The old expectation's `when` still holds.
            cells = [observed for observed in cells if observed.cell.id in symptoms]
        for bounds, members in _spans(case, cells, symptoms):
            when = dict(old.when)
            for package, bound in bounds.items():
                when[package] = ",".join(filter(None, (when.get(package), bound)))
            spans += [(when, count, symptom) for symptom in members]
    expectations = []
    for alike in grouped(spans, lambda span: (str(span[0]), without_numbers(span[2]))).values():
        symptom = in_common([symptom for _, _, symptom in alike])
        changes = dict.fromkeys(SYMPTOMS) | {
            "devices": tuple(sorted({count for _, count, _ in alike})),
            "when": alike[0][0],
            type(symptom).__name__.lower(): symptom,
        }
        expectations.append(old.model_copy(update=changes))
    return expectations


def _spans(
    case: Case, cells: Sequence[ObservedCell], symptoms: Mapping[str, Symptom | None]
) -> Iterator[tuple[dict[str, str], list[Symptom]]]:
    """Yields each range of releases that fail alike, with its symptoms.

    A range that includes the newest release gets no upper bound.
    """

    def behaviour(observed: ObservedCell) -> object:
        return without_numbers(symptoms.get(observed.cell.id))

    if len(grouped(cells, behaviour)) <= 1:
        if found := [symptom for s in cells if (symptom := symptoms.get(s.cell.id))]:
            yield {}, found
        return
    for package in (*case.deciding_packages, *case.requires):
        by_version = grouped(cells, lambda s, name=package: _version(s, name))  # type: ignore[misc]
        if all(len(grouped(same, behaviour)) == 1 for same in by_version.values()):
            break
    else:
        raise CannotRecord(
            "its stacks behave differently, and no package in requires tells them apart; add it"
        )
    ordered = [observed for version in sorted(by_version) for observed in by_version[version]]
    runs = [list(run) for _, run in itertools.groupby(ordered, behaviour)]
    for i, run in enumerate(runs):
        if found := [symptom for s in run if (symptom := symptoms.get(s.cell.id))]:
            bounds = []
            if i > 0:
                bounds.append(f">={_version(run[0], package)}")
            if i + 1 < len(runs):
                bounds.append(f"<{_version(runs[i + 1][0], package)}")
            yield {package: ",".join(bounds)}, found


def _append(document: tomlkit.TOMLDocument, new: Expectation) -> None:
    table = tomlkit.table()
    _update(table, Expectation.model_construct(variant=""), new)
    if isinstance(tables := document.setdefault("expect", tomlkit.aot()), tomlkit.items.AoT):
        table.trivia.indent = "\n" if tables else ""
        tables.append(table)
    else:
        raise CannotRecord("expect is written as one list; write it as [[expect]] tables")


def _update(table: Any, old: Expectation, new: Expectation) -> None:
    """Writes into the table what `new` changes, and keeps the comments on its symptom."""
    before, after = (e.model_dump(mode="json", exclude_defaults=True) for e in (old, new))
    remarks = []
    for key in SYMPTOMS:
        if key not in table:
            continue
        # Dotted keys come as a table, and a comment may stand on any of their lines.
        item = table[key]
        is_inline = isinstance(item, tomlkit.items.InlineTable)
        remarks += [i.trivia.comment for i in ([item] if is_inline else item.values())]
        if key not in after or not is_inline:
            del table[key]
    for key, value in after.items():
        if key in SYMPTOMS or value != before.get(key):
            item = _item(value)
            if key in SYMPTOMS and (remark := "  ".join(filter(None, remarks))):
                item.trivia.comment_ws, item.trivia.comment = "  ", remark
            table[key] = item


def _item(value: Any) -> Any:
    """Makes a TOML value: an inline table for a dict, and a literal string for a pattern."""
    if isinstance(value, dict):
        pairs = (f"{tomlkit.key(k).as_string()} = {_item(v).as_string()}" for k, v in value.items())
        return tomlkit.value(f"{{ {', '.join(pairs)} }}")
    if isinstance(value, str) and "\\" in value:
        try:
            return tomlkit.string(value, literal=True, multiline="'" in value)
        except InvalidStringError:
            pass
    return tomlkit.item(value)
