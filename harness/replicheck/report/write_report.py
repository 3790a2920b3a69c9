"""`report`: merges stored runs or the shards of a sweep, and renders them in one of the formats."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from replicheck.model.decision import Decision
from replicheck.record import sweep_json
from replicheck.record.junit import junit_xml
from replicheck.report.changes import changes
from replicheck.report.markdown import markdown
from replicheck.report.merged_runs import read_runs
from replicheck.report.page import page
from replicheck.support.errors import BadInput
from replicheck.support.paths import display_path, write_atomically
from replicheck.sweep import merging
from replicheck.sweep import report as sweep_report

Format = Literal["html", "markdown", "junit"]
_BY_SUFFIX: dict[str, Format] = {".html": "html", ".htm": "html", ".xml": "junit"}


def write_report(
    places: Sequence[Path], since: Sequence[Path], kind: Format | None, out: Path | None
) -> tuple[str, Decision]:
    """Returns the report and the joint decision. With `out`, writes the report there."""
    is_sweep = out and out.name == sweep_json.FILE and out.exists()
    if out and (out.is_dir() or out.name == "run.json" or is_sweep):
        raise BadInput(
            f"--out: {display_path(out)} is a folder or a record; name the file to write"
        )
    if kind is None and out:
        kind = _BY_SUFFIX.get(out.suffix.lower())
    if any(map(merging.sweeps_in, places)):
        text, decision = _of_sweeps(places, since, kind, out)
    else:
        text, decision = _of_runs(places, since, kind)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out, text)
    return text, decision


def _of_runs(
    places: Sequence[Path], since: Sequence[Path], kind: Format | None
) -> tuple[str, Decision]:
    runs = read_runs(places)
    # Earlier runs that lost a shard are still worth comparing with.
    earlier = read_runs(since, whole=False) if since else None
    if kind == "junit":
        return junit_xml(runs.decision), runs.decision
    render = page if kind == "html" else markdown
    return render(runs, earlier, changes(runs, earlier)), runs.decision


def _of_sweeps(
    places: Sequence[Path], since: Sequence[Path], kind: Format | None, out: Path | None
) -> tuple[str, Decision]:
    if other := next((place for place in places if not merging.sweeps_in(place)), None):
        raise BadInput(f"{display_path(other)}: holds no sweep; one report has runs or one sweep")
    if since or kind == "html":
        raise BadInput("a sweep's report has no --since and no HTML; it is Markdown, JUnit or JSON")
    files = [file for place in places for file in merging.sweeps_in(place)]
    sweep = merging.merged(files, out.parent if out else Path())
    if kind == "junit":
        return junit_xml(sweep.decision), sweep.decision
    if kind is None and out and out.suffix.lower() == ".json":
        return sweep.model_dump_json(indent=1) + "\n", sweep.decision
    return sweep_report.markdown(sweep), sweep.decision
