"""What a runtime provides: a place to start the probe, and a handle on the running process."""

import contextlib
import json
import subprocess
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path, PurePath
from typing import Protocol, TypedDict

from replicheck.execute.clock import Usage
from replicheck.execute.environment import CellSettings
from replicheck.execute.log import CappedLog
from replicheck.gpus.leases import Lease
from replicheck.model.cell import Cell
from replicheck.model.expectation import DeviceKind
from replicheck.model.host_check import HostCheck
from replicheck.model.stack import Stack
from replicheck.provision.archive import Archive, Archived
from replicheck.provision.projects.own_packages import OwnBuild, use_own_build


class Running(Protocol):
    """A cell that has been started."""

    is_forked: bool

    def wait(self, seconds: float) -> int | None:
        """Returns the exit status, or minus the signal's number; None while it still runs."""

    def ask_for_stack(self) -> None:
        """Sends SIGUSR1, on which the probe writes its threads' stack traces."""

    def usage(self) -> Usage:
        """The CPU time that it has used, and the time that it has waited for a core."""


class ImageDetails(TypedDict, total=False):
    """What a container runtime adds to a stack's record."""

    image: str
    image_id: str
    base_image: str
    base_digest: str
    base_verified: bool


class Runtime(ABC):
    """One way to start cells. The threads of a run share one object."""

    def __init__(self, stop: threading.Event, settings: CellSettings | None = None) -> None:
        self._stop = stop
        self._settings = settings or CellSettings()
        self._held = contextlib.ExitStack()
        self._own_builds: dict[str, OwnBuild] = {}

    def _prepare_own_packages(self, stack: Stack) -> None:
        if stack.lock and stack.lock.own:
            build = self._held.enter_context(use_own_build(stack, self._stop))
            self._own_builds[stack.name] = build

    def _own_build(self, cell: Cell) -> OwnBuild | None:
        """The own packages of the cell's stack, if it has any and the cell gets them."""
        build = self._own_builds.get(cell.stack.name)
        return build if build and build.is_for(cell.workload) else None

    def own_code(self, cell: Cell) -> str | None:
        """A digest of the project's own code that the cell may use without a listed read."""
        build = self._own_build(cell)
        return build.tree if build else None

    @abstractmethod
    def download_size(self, stack: Stack) -> int | None:
        """The most that `prepare` downloads, in bytes; None if there is nothing to build."""

    @abstractmethod
    def prepare(self, stack: Stack) -> ImageDetails:
        """Builds what the stack's cells need and holds it until `close`, or raises MachineError."""

    @abstractmethod
    def start(
        self, cell: Cell, scratch: Path, log: CappedLog, lease: Lease, may_fork: bool = False
    ) -> AbstractContextManager[Running]:
        """Starts `python -m replicheck_probe` on `scratch`, after `write_request`.

        Its output goes to `log`, and it sees only the leased GPUs. When the block ends, nothing of
        it is left running.
        """

    @abstractmethod
    def own_folders(self, cell: Cell) -> list[Path] | None:
        """The folders of the cell's stack and probe; None if it can see no other of the host's."""

    @abstractmethod
    def start_shell(
        self, cell: Cell, scratch: Path, lease: Lease, command: Sequence[str]
    ) -> AbstractContextManager["subprocess.Popen[bytes]"]:
        """Starts a shell, or `command`, on this terminal and in the workload's folder."""

    @abstractmethod
    def close(self) -> None:
        """Releases all that `prepare` and `start` hold."""

    def check_host(
        self, device_kind: DeviceKind, stacks: Sequence[Stack]
    ) -> tuple[list[HostCheck], dict[Path, int]]:
        """For `doctor`: checks of what it needs on the host, and the bytes that it needs by folder.

        The bytes are for those of the stacks that it has yet to prepare.
        """
        return [], {}

    def prune(self, keep: Collection[str]) -> list[tuple[str, bool]]:
        """For `stacks prune`: removes what it built, but for the locks with these digests.

        Returns the name of each thing, and whether it was removed or is in use.
        """
        return []

    def archive(self, stacks: Sequence[Stack], into: Archive) -> Iterator[Archived]:
        """For `stacks archive`: adds what it needs for these stacks, beside their locked files."""
        return iter(())


def download_sizes(runtime: Runtime, stacks: Iterable[Stack]) -> dict[str, int]:
    """Returns the most bytes that each stack will download, for those that are not built."""
    return {s.name: size for s in stacks if (size := runtime.download_size(s)) is not None}


def write_request(cell: Cell, settings: CellSettings, scratch: Path, folder: PurePath) -> None:
    """Tells the probe what to run. `folder` is the workload's, as the cell sees it."""
    framework = cell.workload.framework if cell.uses_framework else None
    request = {
        **cell.workload.probe_request(cell.variant, folder),
        "framework": asdict(framework) if framework else None,
        "devices": cell.devices,
        "device_kind": cell.device_kind,
        "checks_devices": settings.are_gpu_like(cell),
        "processes": cell.ranks,
        "is_reference": cell.is_reference,
    }
    (scratch / "request.json").write_text(json.dumps(request), encoding="utf-8")
