"""Writes the catalogue's HTML from the cases, and from the runs behind reports/results.md."""

from collections.abc import Sequence
from pathlib import Path

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup
from packaging.version import Version

import results
from replicheck.catalog.catalog import Catalog
from replicheck.catalog.readme import read_readme, sections
from replicheck.model.cell import Cell
from replicheck.model.expectation import SYMPTOMS
from replicheck.model.frameworks import FRAMEWORK_PACKAGES
from replicheck.support.grouping import grouped
from replicheck.support.text import printable
from website.versions import LABELS, Bug, RecordedRun

_NAMES = {
    "tensorflow": "TensorFlow",
    "keras": "Keras",
    "jax": "JAX",
    "tf1": "TensorFlow graphs (TF 1)",
    "tf2": "TensorFlow 2",
    "keras-tensorflow": "Keras on TensorFlow",
    "keras-jax": "Keras on JAX",
    "diverges": "silently wrong values",
    "bug": "framework bug",
    "trap": "fault in user code",
    "intended": "intended behaviour",
}
# A case's text must not add markup to the page, or make it load anything.
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table").disable("image")


def built_in_bugs() -> list[Bug]:
    """The suite's bugs. One that was edited after the recorded run counts as never tested."""
    cells, changed = results.by_case(results.full_matrix()), results.changed_cases()
    cases = [case for case in Catalog().cases() if case.spec.kind != "guard"]
    deciding = (name for case in cases for name in case.deciding_packages)
    stacks = [folder.resolve("linux-64", "cpu") for folder in Catalog().stack_folders]
    newest = {
        name: max((s.packages[name] for s in stacks if name in s.packages), key=Version)
        for name in dict.fromkeys([*FRAMEWORK_PACKAGES, *deciding])
    }
    return [
        Bug(case, [] if case.name in changed else _runs(cells.get(case.name, ())), newest)
        for case in cases
    ]


def _runs(cells: Sequence[Cell]) -> list[RecordedRun]:
    """results.md is only ever written from runs in which each cell did what it should."""
    repros = (cell for cell in cells if cell.variant.startswith("repro"))
    return [
        RecordedRun(own[0].stack.packages, any(cell.symptom for cell in own))
        for own in grouped(repros, lambda cell: cell.stack.name).values()
    ]


def catalogue(bugs: Sequence[Bug]) -> str:
    """Returns the body of the page."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "name": lambda key: _NAMES.get(key, key),
        "markdown": lambda text: Markup(_MARKDOWN.render(printable(text))),
        "printable": printable,
    }
    return templates.get_template("catalogue.html").render(
        entries=[_entry(bug) for bug in bugs],
        newest=bugs[0].newest,
        frameworks=sorted({bug.case.spec.framework for bug in bugs}),
        symptoms=SYMPTOMS,
        labels=LABELS,
    )


def _entry(bug: Bug) -> dict[str, object]:
    case, spec = bug.case, bug.case.spec
    runs = sorted(bug.runs, key=lambda r: [Version(r.packages[n]) for n in bug.packages[::-1]])
    errors = [error.text for error in spec.search.errors if not error.red_herring]
    return {
        "case": case,
        "symptoms": [s for s in SYMPTOMS if any(getattr(e, s) for e in bug.expectations)],
        "ranges": list(
            dict.fromkeys(results.inferred_range(case, e.when) for e in bug.expectations)
        ),
        "fails": [bug.describe(run) for run in runs if run.fails],
        "works": [bug.describe(run) for run in runs if not run.fails],
        "devices": list(dict.fromkeys(e.where_seen for e in bug.expectations)),
        "sections": sections(read_readme(case)),
        "diff": case.diff_to_fix(case.variants[0]).splitlines(),
        "sources": [url for url in spec.sources if url.startswith(("https://", "http://"))],
        "data": bug.lookup() | {"words": spec.search.words, "errors": errors},
    }
