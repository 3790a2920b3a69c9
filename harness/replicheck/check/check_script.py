"""Runs one script on one stack, on each of its device counts, and writes what that showed."""

import threading
from dataclasses import dataclass
from pathlib import Path

from replicheck.check.judge import verdict
from replicheck.check.output import page, plots
from replicheck.check.output.summary import summary_of
from replicheck.check.runs import run_cells
from replicheck.check.script import Script
from replicheck.execute.cell_files import read_evidence
from replicheck.execute.options import RunOptions
from replicheck.model.stack import Stack
from replicheck.record import check_json
from replicheck.record.run_json import Run
from replicheck.run.selection import plan
from replicheck.run.session import open_session
from replicheck.support.paths import write_atomically
from replicheck.support.progress import Progress


@dataclass(frozen=True)
class CheckResult:
    check: check_json.Check
    run: Run
    folder: Path
    was_stopped: bool


def check_script(
    script: Script,
    stack: Stack,
    options: RunOptions,
    progress: Progress,
    stop: threading.Event | None = None,
) -> CheckResult:
    cells = plan([(script, [stack])], (), script.counts, options.device_kind)
    with open_session(options, progress, kind="check", stop=stop) as session:
        # Those of another check would pass for this one's, were this one killed.
        for name in (check_json.FILE, page.FILE):
            (session.store.folder / name).unlink(missing_ok=True)
        run_cells(session, cells)
    store = session.store
    run = store.read()
    check = summary_of(run)
    write_atomically(store.folder / check_json.FILE, check.model_dump_json(indent=1) + "\n")
    progress.doing("writing the page")
    judged = {record.id for record in run.cells if record.result and record.devices > 1}
    reference = read_evidence(store.cell_folder(cells[0].reference))
    comparisons = [
        verdict.compare_calls(cell, read_evidence(store.cell_folder(cell)), reference)
        for cell in cells
        if cell.id in judged
    ]
    html = page.render(check, plots.of_job(comparisons), script)
    write_atomically(store.folder / page.FILE, html)
    return CheckResult(check, run, store.folder, session.stop.is_set())
