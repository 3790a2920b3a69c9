"""The pytest plugin: one item a cell, with the same verdicts and record as `replicheck run`.

Loaded by `cases/conftest.py` or `-p replicheck.pytest_plugin`. Under pytest-xdist the controller
claims the run's folder and closes the record; the workers collect, run and store.
"""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from replicheck.catalog.case import Case
from replicheck.catalog.catalog import Catalog
from replicheck.execute.options import RunOptions
from replicheck.execute.runtimes.table import RUNTIMES
from replicheck.model.cell import Cell
from replicheck.provision.resolver import Resolver
from replicheck.record import summary
from replicheck.record.store import Store, check_storable, new_run_folder
from replicheck.run import selection
from replicheck.run.runner import Runner
from replicheck.support.errors import BadInput
from replicheck.support.text import printable

_NAME = "replicheck-run"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("replicheck", "replicheck (each as in `replicheck run`)")
    group.addoption("--replicheck-devices", metavar="N,N", action="append")
    group.addoption("--replicheck-stack", metavar="REF", action="append", default=[])
    group.addoption("--replicheck-python", metavar="X.Y")
    group.addoption("--replicheck-runtime", choices=list(RUNTIMES), default="local")
    group.addoption("--replicheck-device-kind", choices=["cpu", "gpu"], default="cpu")
    group.addoption("--replicheck-base-image", metavar="IMAGE")
    group.addoption("--replicheck-memory", metavar="SIZE")
    group.addoption("--replicheck-repeat", metavar="N", type=int, default=1)
    group.addoption("--replicheck-fresh", action="store_true")
    group.addoption("--replicheck-out", metavar="DIR", type=Path)


def pytest_configure(config: pytest.Config) -> None:
    try:
        config.pluginmanager.register(_Plugin(config), _NAME)
    except BadInput as error:
        raise pytest.UsageError(printable(str(error))) from None


def _plugin(config: pytest.Config) -> "_Plugin":
    plugin = config.pluginmanager.get_plugin(_NAME)
    assert isinstance(plugin, _Plugin)
    return plugin


class CaseCollector(pytest.File):
    """Collects the cells of one case folder."""

    def collect(self) -> Iterator["CellItem"]:
        try:
            case, cells = _plugin(self.config).cells(self.path.parent)
        except BadInput as error:
            raise self.CollectError(printable(str(error))) from None
        for cell in sorted(cells, key=lambda cell: cell.stack.name):  # one fork server at a time
            name = cell.id.partition("/")[2]
            yield CellItem.from_parent(self, name=name, cell=cell, tags=case.spec.tags)


class CellItem(pytest.Item):
    """One cell as a test. It fails if its verdict needs attention."""

    def __init__(self, *, cell: Cell, tags: Sequence[str], **keywords: Any) -> None:
        super().__init__(**keywords)
        self.cell = cell
        self.extra_keyword_matches |= {*tags, cell.stack.alias or cell.stack.name}
        if cell.skip_reason:
            self.add_marker(pytest.mark.skip(reason=cell.skip_reason))

    def runtest(self) -> None:
        runner = _plugin(self.config).runner
        record = runner.run(self.cell)
        self.user_properties.append(("verdict", record.verdict))
        if record.item.status == "not established":
            pytest.skip(printable(f"{record.verdict}, but not established {record.item.excuse}"))
        if record.item.needs_attention:
            lines = summary.explanation(record, runner.store.folder)
            pytest.fail(printable(f"{record.verdict}: " + "\n".join(lines)), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.cell.id


class _Plugin:
    """The hooks that share one run."""

    def __init__(self, config: pytest.Config) -> None:
        option = config.option
        self._config = config
        self._devices = selection.parse_devices(option.replicheck_devices, "--replicheck-devices")
        if option.replicheck_repeat < 1:
            raise BadInput(
                f"--replicheck-repeat: must be 1 or more, not {option.replicheck_repeat}"
            )
        self._options = RunOptions(
            option.replicheck_runtime,
            option.replicheck_device_kind,
            option.replicheck_base_image,
            option.replicheck_memory,
            jobs=1,
            repeat=option.replicheck_repeat,
            fresh=option.replicheck_fresh,
        )
        kind, python = self._options.device_kind, option.replicheck_python
        self._resolver = cache(lambda folder: Resolver(Catalog(folder), kind, python))
        self._worker_input = getattr(config, "workerinput", None)
        self._announced = False
        self._runner: Runner | None = None
        if option.collectonly or option.help:
            return
        if self._worker_input:
            folder = Path(self._worker_input[_NAME])
        else:
            check_storable(config.invocation_params.args)
            folder = new_run_folder(option.replicheck_out, "--replicheck-out")
        never = threading.Event()  # here a stop arrives as KeyboardInterrupt
        self._runner = Runner(Store(folder), self._options, never)

    @property
    def runner(self) -> Runner:
        assert self._runner
        return self._runner

    def cells(self, folder: Path) -> tuple[Case, list[Cell]]:
        """The case in this folder, and its cells."""
        resolver = self._resolver(folder.parent)
        stacks = self._config.option.replicheck_stack
        (case,) = resolver.catalog.cases([folder.name])
        return case, selection.select(resolver, [case], stacks, (), self._devices, self._options)

    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> CaseCollector | None:
        # Scripts that lost their case.toml are collected too, to be reported.
        lacks_case_file = (
            file_path.name == "fixed.py" and not file_path.with_name("case.toml").exists()
        )
        if file_path.name == "case.toml" or lacks_case_file:
            return CaseCollector.from_parent(parent, path=file_path)
        return None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_NAME] = str(self.runner.store.folder)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        cells = [item.cell for item in session.items if isinstance(item, CellItem)]
        if cells and self._runner:
            self.runner.begin(cells, ["pytest", *self._config.invocation_params.args])
            self._announce_downloads()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        self._announce_downloads()

    def _announce_downloads(self) -> None:
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal and self._has_record() and not self._announced:
            self._announced = True
            stacks = self.runner.store.read().stacks
            sizes = {name: s.download for name, s in stacks.items() if s.download is not None}
            for line in summary.downloads(sizes):
                terminal.write_line(line)

    def _has_record(self) -> bool:
        """Whether there is a record, and it is this process that finishes and reports it."""
        return bool(self._runner and not self._worker_input and self.runner.store.has_begun)

    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        verdict = dict(getattr(report, "user_properties", ())).get("verdict")
        if verdict and report.when == "call" and not report.skipped:
            return report.outcome, "." if report.passed else "F", str(verdict).upper()
        return None

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._has_record():
            code = self.runner.store.finish().own_decision.exit_code
            # Every item can pass or skip while a reference is broken, or nothing ran at all.
            if code and session.exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._has_record():
            store = self.runner.store
            run = store.read()
            terminalreporter.section("replicheck")
            for reference in run.references:
                if reference.verdict == "broken":
                    lines = summary.explanation(reference, store.folder)
                    text = "\n  ".join([f"broken  {reference.id}", *lines])
                    terminalreporter.write_line(printable(text))
            for line in (*summary.unverified_bases(run), summary.summary(run)):
                terminalreporter.write_line(line)
            terminalreporter.write_line(summary.record_line(store.folder))

    def pytest_unconfigure(self) -> None:
        if self._runner:
            self.runner.close()
            if not self._worker_input and not self.runner.store.has_begun:
                with contextlib.suppress(OSError):
                    (self.runner.store.folder / "cells").rmdir()
                    self.runner.store.folder.rmdir()
