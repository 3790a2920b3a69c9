"""The local runtime: a cell is a process group on this machine."""

import contextlib
import os
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from replicheck.execute import clock
from replicheck.execute.environment import CellSettings, environment, kernel_cache
from replicheck.execute.log import CappedLog
from replicheck.execute.runtimes import shared_imports
from replicheck.execute.runtimes.base import ImageDetails, Runtime, write_request
from replicheck.execute.runtimes.fork_server import ForkedChild, ForkServers, ServerLost
from replicheck.execute.runtimes.library_path import library_path
from replicheck.execute.runtimes.shell_environment import for_shell, shell_command
from replicheck.gpus.leases import Lease
from replicheck.model.cell import Cell
from replicheck.model.stack import Stack
from replicheck.provision import prefix, pruning
from replicheck.provision.pruning import is_latest
from replicheck.support import paths
from replicheck.support.cancellation import kill_group

_CHUNK = 1024 * 1024


class LocalRuntime(Runtime):
    """Runs each cell in its stack's prefix: forked from a server, or in a new interpreter."""

    def __init__(
        self, stop: threading.Event, servers: int = 1, settings: CellSettings | None = None
    ) -> None:
        super().__init__(stop, settings)
        self._servers = ForkServers(servers, stop)
        self._imports = shared_imports.SharedImports()
        self._pythons: dict[str, Path] = {}

    def download_size(self, stack: Stack) -> int | None:
        return stack.lock.download_size if stack.lock and prefix.needs_building(stack) else None

    def prepare(self, stack: Stack) -> ImageDetails:
        self._pythons[stack.name] = (
            stack.interpreter
            or self._held.enter_context(prefix.use_prefix(stack, self._stop)) / "bin/python"
        )
        self._prepare_own_packages(stack)
        if is_latest(stack.name):
            pruning.prune_old_latest(stack, self._stop)
        return ImageDetails()

    @contextlib.contextmanager
    def start(
        self, cell: Cell, scratch: Path, log: CappedLog, lease: Lease, may_fork: bool = False
    ) -> Iterator["_Process"]:
        python, variables = self._prepare_scratch(cell, scratch, lease)
        with contextlib.ExitStack() as held:
            child: ForkedChild | subprocess.Popen[bytes]
            forked = None
            # CUDA survives no fork, and neither do the libraries of macOS.
            if may_fork and sys.platform == "linux" and not self._settings.are_gpu_like(cell):
                forked = held.enter_context(self._fork(cell, scratch, lease, variables))
            if forked:
                child, printed = forked
                log.write(printed)
            else:
                child = subprocess.Popen(
                    [python, "-m", "replicheck_probe", scratch],
                    cwd=scratch / "work",
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=lease.descriptors,
                    start_new_session=True,
                )
                held.enter_context(child)
            process = _Process(child, log)
            held.callback(process.end)
            yield process
        self._imports.after_run(cell, scratch, process.is_forked, child.returncode)

    @contextlib.contextmanager
    def _fork(
        self, cell: Cell, scratch: Path, lease: Lease, variables: Mapping[str, str]
    ) -> Iterator[tuple[ForkedChild, bytes] | None]:
        """Yields None if the cell needs a new interpreter."""
        workload, python = cell.workload, self._pythons[cell.stack.name]
        modules = workload.framework.packages if workload.framework and cell.uses_framework else ()
        imports = self._imports.offer(cell, scratch) if workload.shares_imports else None
        if not (modules or imports):
            yield None
            return

        def of_server(own: Path) -> Mapping[str, str]:
            if imports:
                (own / shared_imports.FILE).write_text(imports, encoding="utf-8")
            return self._prepare_scratch(cell, own, lease)[1]

        key = imports and (imports, *workload.variables.items())
        with self._servers.fork(key, python, modules, of_server, scratch, variables) as forked:
            if imports and not forked:
                self._imports.give_up(cell, scratch)
            yield forked

    def own_folders(self, cell: Cell) -> list[Path]:
        folders = [self._pythons[cell.stack.name].parents[1], paths.PROBE, kernel_cache()]
        folders += self._servers.folders
        return [*folders, build.folder] if (build := self._own_build(cell)) else folders

    def own_code(self, cell: Cell) -> str | None:
        """A digest of the built packages, since a local cell lists its reads of the working tree.

        A fork server's reads are not listed, so if the framework may import the project's code, the
        digest covers the whole tree.
        """
        build = self._own_build(cell)
        if build and not build.underlies(cell.workload):
            return build.built
        return super().own_code(cell)

    def start_shell(
        self, cell: Cell, scratch: Path, lease: Lease, command: Sequence[str]
    ) -> "subprocess.Popen[bytes]":
        python, variables = self._prepare_scratch(cell, scratch, lease)
        return subprocess.Popen(
            shell_command(command),
            cwd=cell.workload.folder,
            env=for_shell(cell, variables, python, scratch, scratch),
            pass_fds=lease.descriptors,
        )

    def close(self) -> None:
        self._servers.close()
        self._held.close()

    def _prepare_scratch(
        self, cell: Cell, scratch: Path, lease: Lease
    ) -> tuple[Path, dict[str, str]]:
        """Puts the probe and its request in `scratch`. Returns the cell's Python and variables."""
        python = self._pythons[cell.stack.name]
        # Once installed, the probe lies in the host's site-packages, which a cell must not see.
        (scratch / "probe").mkdir()
        (scratch / "probe" / paths.PROBE.name).symlink_to(paths.PROBE)
        write_request(cell, self._settings, scratch, cell.workload.folder)
        own = build.folder if (build := self._own_build(cell)) else None
        probe, settings = scratch / "probe", self._settings
        variables = environment(cell, lease, settings, python, scratch, probe, own_packages=own)
        if libraries := library_path(cell, scratch):
            variables.setdefault("LD_LIBRARY_PATH", libraries)
        return python, variables


class _Process:
    """The handle on a cell's process, which copies its output to the log."""

    def __init__(self, child: "ForkedChild | subprocess.Popen[bytes]", log: CappedLog) -> None:
        assert child.stdout
        self.is_forked = isinstance(child, ForkedChild)
        self._child = child
        self._log = log
        self._output = selectors.DefaultSelector()
        self._output.register(child.stdout, selectors.EVENT_READ)

    def wait(self, seconds: float) -> int | None:
        until = time.monotonic() + seconds
        while self._child.poll() is None and (left := until - time.monotonic()) > 0:
            self._read(left if self._output.get_map() else min(left, 0.002))
        if isinstance(self._child, ForkedChild) and self._child.is_lost:
            raise ServerLost("its fork server died")
        return self._child.returncode

    def ask_for_stack(self) -> None:
        self._child.send_signal(signal.SIGUSR1)

    def usage(self) -> clock.Usage:
        return clock.usage_of(self._process_tree())

    def end(self) -> None:
        """Kills the cell and all its descendants, and logs the rest of their output."""
        process_tree = self._process_tree()  # for any child that left the group
        kill_group(self._child)
        for process in process_tree:
            with contextlib.suppress(psutil.Error):
                process.kill()
        # Bounded, not up to the end of the pipe: a daemon that got away may hold it open.
        for _ in range(16):
            self._read(0)
        self._output.close()

    def _process_tree(self) -> list[psutil.Process]:
        return clock.process_tree(self._child.pid) if self._child.poll() is None else []

    def _read(self, seconds: float) -> None:
        for key, _ in self._output.select(seconds):
            if data := os.read(key.fd, _CHUNK):
                self._log.write(data)
            else:
                self._output.unregister(key.fd)
