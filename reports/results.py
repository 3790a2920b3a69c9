"""Writes results.md: `python reports/results.py RUN`.

The run has the whole matrix, or all cells of some cases. The page then keeps what it says of the
other cases, which must not have changed since.
"""

import hashlib
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from packaging.version import Version

from replicheck.catalog.case import Case
from replicheck.catalog.catalog import Catalog
from replicheck.execute.options import RunOptions
from replicheck.model.cell import Cell
from replicheck.model.expectation import SYMPTOMS
from replicheck.model.versions import alternatives, can_hold_together
from replicheck.provision.resolver import Resolver
from replicheck.record.store import Store
from replicheck.run import selection
from replicheck.support.grouping import grouped

PAGE = Path(__file__).with_name("results.md")
INTRODUCTION = """\
# Which bug lives in which versions

Written by `reports/results.py` from a run of every case on its own stacks, on 1, 2 and 4 devices,
on {day}.{later}
All as expected on virtual CPU devices: {passed} passed, {reproduced} reproduced, {skipped} skipped.

The *tried* columns are what that run saw of each case's repro. *Inferred* is the range that
`case.toml` expects to fail: releases inside it that are not listed as tried were not run.
"""


def full_matrix() -> list[Cell]:
    catalog = Catalog()
    return selection.select(
        Resolver(catalog, "cpu"), catalog.cases(), (), (), (1, 2, 4), RunOptions()
    )


def by_case(cells: Iterable[Cell]) -> dict[str, list[Cell]]:
    return grouped(
        (cell for cell in cells if not cell.skip_reason), lambda cell: cell.workload.name
    )


def _case(cells: Sequence[Cell]) -> Case:
    return _cases()[cells[0].workload.name]


@cache
def _cases() -> dict[str, Case]:
    return {case.name: case for case in Catalog().cases()}


def tables(cells: Sequence[Cell], verdicts: Mapping[str, str]) -> str:
    """The tables of bugs and of guards, in Markdown. `verdicts` are by cell id."""
    groups = by_case(cells).values()
    bugs = [_bug(own, verdicts) for own in groups if _case(own).spec.kind != "guard"]
    guards = [
        [_link(_case(own)), _case(own).spec.title, _releases(own)]
        for own in groups
        if _case(own).spec.kind == "guard"
    ]
    silent = sum(_is_silent(_case(own)) for own in groups)
    columns = ["case", "kind", "symptom", "devices", "tried, fails", "tried, works", "inferred"]
    return (
        f"## {len(bugs)} bugs, {silent} of them silent\n\n{_table(columns, bugs)}\n"
        f"## {len(guards)} guards\n\n{_table(['case', 'what must hold', 'tried, works'], guards)}"
    )


def _is_silent(case: Case) -> bool:
    return any(e.diverges for e in case.spec.expect if e.variant.startswith("repro"))


def _bug(cells: Sequence[Cell], verdicts: Mapping[str, str]) -> list[str]:
    case = _case(cells)
    repros = [cell for cell in cells if cell.variant.startswith("repro")]
    failing = [cell for cell in repros if verdicts[cell.id] == "reproduced"]
    working = [cell for cell in repros if cell.stack.name not in {c.stack.name for c in failing}]
    expected = [e for e in case.spec.expect if e.variant.startswith("repro")]
    symptoms = [name for name in SYMPTOMS if any(getattr(e, name) for e in expected)]
    ranges = dict.fromkeys(inferred_range(case, e.when) for e in expected)
    return [
        _link(case),
        case.spec.kind,
        ", ".join(symptoms).replace("diverges", "silent"),
        ", ".join(map(str, sorted({cell.devices for cell in failing}))),
        _releases(failing),
        _releases(working),
        "; ".join(ranges),
    ]


def inferred_range(case: Case, when: Mapping[str, str]) -> str:
    """`when`, with the bounds of `requires` on the sides that it leaves open."""
    words = []
    for name in case.deciding_packages:
        own = when.get(name, "")
        parts = (
            f"`{name}{_bounded(own, allowed)}`"
            for allowed in alternatives(case.requires[name])
            if can_hold_together({name: own}, {name: allowed})
        )
        words.append(" or ".join(parts))
    return " and ".join(words)


def _bounded(when: str, allowed: str) -> str:
    bounds = {part[0]: part for part in allowed.split(",") if part}
    own = [part for part in when.split(",") if part]
    sides = [] if any(part[0] == "=" for part in own) else [">", "<"]
    kept = [bounds[s] for s in sides if s in bounds and not any(p[0] == s for p in own)]
    return ",".join(sorted(own + kept, reverse=True))


def _releases(cells: Sequence[Cell]) -> str:
    names = _case(cells).deciding_packages if cells else []
    return "; ".join(
        f"{name} {', '.join(sorted({cell.stack.packages[name] for cell in cells}, key=Version))}"
        for name in names
    )


def _link(case: Case) -> str:
    return f"[{case.name}](../cases/{case.name})"


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def digests(cells: Sequence[Cell]) -> dict[str, str]:
    """For each case, a hash of its scripts, its case.toml and its locks."""
    found = {}
    for name, own in by_case(cells).items():
        case = _case(own)
        parts = [path.read_bytes() for path in sorted([case.file, *case.folder.glob("*.py")])]
        parts += sorted({cell.stack.lock.digest.encode() for cell in own if cell.stack.lock})
        found[name] = hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]
    return found


def changed_cases() -> set[str]:
    """The cases that are no longer as the page's run had them."""
    then = dict(re.findall(r"^(\S+) ([0-9a-f]{12})$", PAGE.read_text(), re.MULTILINE))
    return {name for name, digest in digests(full_matrix()).items() if then.get(name) != digest}


def expected_verdict(cell: Cell) -> str:
    return "skipped" if cell.skip_reason else "reproduced" if cell.symptom else "passed"


def _earlier_runs() -> tuple[str, set[str]]:
    """From the page: the day and platform of its full run, and the cases that ran after that."""
    found = re.search(r"^on (.*?\))\.(?: .*?: (.*)\.)?$", PAGE.read_text(), re.MULTILINE)
    if not found:
        sys.exit(f"{PAGE.name} does not say when its run was; give a run of the whole matrix")
    return found[1], set(found[2].split(", ") if found[2] else ())


def page(folder: Path) -> str:
    """The text of results.md after this run."""
    run, cells = Store(folder).read(), full_matrix()
    names = {cell.case for cell in run.cells}
    seen = {cell.id: cell.verdict for cell in run.cells}
    if run.own_decision.exit_code or seen.keys() != {
        cell.id for cell in cells if cell.workload.name in names
    }:
        sys.exit(f"{folder} is not a full run of its cases in which all was as expected")
    for name, record in (run.cases or {}).items():
        if record.digest != _cases()[name].case_record().digest:
            sys.exit(f"{name} was edited after {folder}; run it again")
    day, again = f"{run.started.date()} ({run.host.platform})", set[str]()
    if names != _cases().keys():
        if changed := changed_cases() - names:
            sys.exit(f"{folder} lacks cases that have changed: {', '.join(sorted(changed))}")
        day, again = _earlier_runs()
        again = (again | names) & _cases().keys()
    # The page is only ever written from runs that were as expected.
    verdicts = {cell.id: expected_verdict(cell) for cell in cells} | seen
    apart = f" These ran apart from the rest: {', '.join(sorted(again))}." if again else ""
    introduction = INTRODUCTION.format(day=day, later=apart, **Counter(verdicts.values()))
    listing = "".join(f"{name} {digest}\n" for name, digest in digests(cells).items())
    return (
        f"{introduction}\n{tables(cells, verdicts)}\n"
        f"<!-- Each case as it was run. `make test` runs all stacks of one that differs.\n"
        f"{listing}-->\n"
    )


if __name__ == "__main__":
    PAGE.write_text(page(Path(sys.argv[1])))
