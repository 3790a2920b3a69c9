"""Says which cases concern a team: those about features that its scripts were seen to use."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass

from replicheck.catalog.case import Case
from replicheck.execute import usage
from replicheck.model.frameworks import FRAMEWORKS
from replicheck.record.run_json import CellRecord
from replicheck.record.store import Store
from replicheck.support.grouping import grouped


@dataclass(frozen=True)
class Seen:
    """What one script was seen to use, in any of its runs. None stands for anything."""

    script: str
    packages: set[str] | None
    features: set[str] | None
    matches: set[str]  # the cases that show the symptom of one of its findings


def seen_in(scripts: Sequence[str], store: Store) -> list[Seen]:
    records = grouped(store.read().cells, lambda record: record.case)
    return [_seen(name, records.get(name, []), store) for name in scripts]


def _seen(script: str, records: Sequence[CellRecord], store: Store) -> Seen:
    matches = {name for record in records for name in record.matches or ()}
    lists = {r.id: usage.features_of(store.folder / "cells" / r.id) for r in records}
    notes = (record.outcome.script for record in records if record.outcome.script)
    frameworks = {note.framework for note in notes if note.framework}
    # A run that failed may have stopped before it came to a feature.
    is_whole = any(r.outcome.kind == "returned" and lists[r.id] is not None for r in records)
    if not (frameworks and is_whole):
        return Seen(script, None, None, matches)
    features = {name for names in lists.values() for name in names or ()}
    packages = {package for name in frameworks for package in FRAMEWORKS[name].packages}
    return Seen(script, packages | (features & {"keras"}), features, matches)


def why_it_concerns(case: Case, scripts: Sequence[Seen]) -> str | None:
    """Says why, or returns None if the case is about nothing that a script uses."""
    if not case.is_built_in:
        return "it is one of your own cases"
    return next(filter(None, (_use_by(seen, case) for seen in scripts)), None)


def _use_by(seen: Seen, case: Case) -> str | None:
    if case.name in seen.matches:
        return f"{seen.script} has its symptom"
    if seen.packages is None or seen.features is None:
        return f"what {seen.script} uses could not be seen"
    if not seen.packages.issuperset(case.framework.packages):
        return None
    if not case.spec.uses:
        return f"{seen.script} uses {' on '.join(reversed(case.framework.packages))}"
    found = features_among(case, seen.features)
    return f"{seen.script} uses {' with '.join(found)}" if found else None


def features_among(case: Case, features: set[str]) -> list[str]:
    """The features that meet one item of the case's `uses`: one for each of its words."""
    for item in case.spec.uses:
        found = [fnmatch.filter(features, pattern) for pattern in item.split()]
        if all(found):
            return [min(names) for names in found]
    return []
