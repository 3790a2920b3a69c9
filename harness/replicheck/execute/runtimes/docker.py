"""The docker runtime: a cell is a container of its stack's image."""

import contextlib
import functools
import os
import shutil
import subprocess
import threading
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from docker import DockerClient
from docker.errors import NotFound
from docker.models.containers import Container
from docker.types import DeviceRequest, LogConfig, Mount, Ulimit

from replicheck.execute.environment import CellSettings, environment
from replicheck.execute.log import CappedLog
from replicheck.execute.runtimes.base import ImageDetails, Runtime, write_request
from replicheck.execute.runtimes.docker_container import RunningContainer
from replicheck.execute.runtimes.docker_mounts import (
    gpu_library_mounts,
    own_package_mounts,
    workload_mounts,
)
from replicheck.execute.runtimes.shell_environment import for_shell, shell_command
from replicheck.execute.sandbox.session import SCRATCH_IN_A_CONTAINER
from replicheck.gpus.leases import Lease
from replicheck.model.cell import Cell
from replicheck.model.expectation import DeviceKind
from replicheck.model.host_check import HostCheck
from replicheck.model.stack import Stack
from replicheck.provision import archive, archiving, prefix, pruning
from replicheck.provision.archive import Archive, Archived
from replicheck.provision.containers import (
    base_lock,
    bases,
    default_base,
    host_checks,
    image_pruning,
    images,
)
from replicheck.provision.containers.engine import connect, engine_errors
from replicheck.provision.containers.loading import use_marker
from replicheck.provision.containers.orphans import OWNER_LABEL, Owner, remove_orphans
from replicheck.provision.containers.stack_files import PREFIX
from replicheck.provision.pruning import is_latest
from replicheck.support import paths
from replicheck.support.errors import MachineError

_PYTHON = PurePosixPath(PREFIX, "bin/python")
_INSIDE = PurePosixPath("/replicheck")


class DockerRuntime(Runtime):
    """Builds an image for each stack, and runs each cell in a container without a network."""

    def __init__(
        self,
        stop: threading.Event,
        base_image: str | None,
        memory: int,
        settings: CellSettings | None = None,
    ) -> None:
        super().__init__(stop, settings)
        self._base_image = base_image
        self._memory = memory
        self._images: dict[str, str] = {}
        self._stack_mounts: dict[str, list[Mount]] = {}
        self._first_on_default_base: str | None = None
        self._connecting = threading.Lock()
        self._client: DockerClient | None = None

    @property
    def _engine(self) -> DockerClient:
        with self._connecting:
            if self._client is None:
                self._client = self._held.enter_context(contextlib.closing(connect()))
            return self._client

    def download_size(self, stack: Stack) -> int | None:
        assert stack.lock
        try:
            with engine_errors("looking for the image"):
                name = bases.base_name(stack, self._base_image)
                base = bases.local_base(self._engine, name, archive.configured())
                if base and bases.local_image(self._engine, images.image_name(stack, base)):
                    return None
                of_base = 0 if base or name else self._share_of_default_base(stack)
        except MachineError:
            return None  # `prepare` meets the same error, and reports it
        return of_base + (stack.lock.download_size if prefix.needs_building(stack) else 0)

    def _share_of_default_base(self, stack: Stack) -> int:
        """The base is downloaded once, so its size counts for the first stack that needs it."""
        self._first_on_default_base = self._first_on_default_base or stack.name
        return base_lock.read().download_size if self._first_on_default_base == stack.name else 0

    def prepare(self, stack: Stack) -> ImageDetails:
        assert stack.lock
        with engine_errors(f"preparing the image of {stack.name}"):
            remove_orphans(self._engine)
            name = bases.base_name(stack, self._base_image)
            if name is None:
                marker = use_marker(default_base.image_name(base_lock.read()))
                self._held.enter_context(prefix.in_use(marker, stop=self._stop))
            base = bases.obtain_base(self._engine, name, self._stop, archive.configured())
            image = images.image_name(stack, base)
            self._held.enter_context(prefix.in_use(use_marker(image)))
            self._images[stack.name] = images.build_image(self._engine, stack, base, self._stop)
            self._stack_mounts[stack.name] = images.prefix_volume_mounts(
                self._engine, image, stack.lock, self._stop
            )
        self._prepare_own_packages(stack)
        if is_latest(stack.name):
            # Only to free disk, so a failure must not cost the run: the next one tries again.
            with contextlib.suppress(MachineError), engine_errors("removing old images"):
                image_pruning.prune_old_latest(self._engine, image)
            pruning.prune_old_latest(stack, self._stop)
        return ImageDetails(
            image=image,
            image_id=self._images[stack.name],
            base_image=base.name,
            base_digest=base.digest,
            base_verified=base.verified,
        )

    @contextlib.contextmanager
    def start(
        self, cell: Cell, scratch: Path, log: CappedLog, lease: Lease, may_fork: bool = False
    ) -> Iterator[RunningContainer]:
        with engine_errors("running the container"):
            if lease.uuids:
                remove_orphans(self._engine)  # a container can outlive the lease of a killed run
            # Created and started apart: the SDK's `run` leaks a container whose start fails.
            container = self.create(cell, scratch, lease)
            running = None
            try:
                running = RunningContainer(container, log, self._memory)
                yield running
            finally:
                with contextlib.suppress(NotFound):
                    container.remove(force=True)
                if running:
                    running.drain()

    def own_folders(self, cell: Cell) -> None:
        return None

    @contextlib.contextmanager
    def start_shell(
        self, cell: Cell, scratch: Path, lease: Lease, command: Sequence[str]
    ) -> Iterator["subprocess.Popen[bytes]"]:
        # The SDK hands over a bare socket; the command also looks after the terminal.
        if not (docker := shutil.which("docker")):
            raise MachineError("a shell in a container needs the `docker` command; install it")
        with engine_errors("running the container"):
            if lease.uuids:
                remove_orphans(self._engine)
            container = self.create(cell, scratch, lease, command)
            try:
                with subprocess.Popen([docker, "start", "-ai", str(container.id)]) as client:
                    yield client
            finally:
                with contextlib.suppress(NotFound):
                    container.remove(force=True)

    def create(
        self, cell: Cell, scratch: Path, lease: Lease, shell: Sequence[str] | None = None
    ) -> Container:
        """Makes the cell's container without starting it. With `shell`, it runs that command."""
        own_folder = _INSIDE / "cases" / cell.workload.name
        inside, probe = SCRATCH_IN_A_CONTAINER, _INSIDE / "probe"
        write_request(cell, self._settings, scratch, own_folder)
        of_workload = workload_mounts(cell.workload, own_folder, scratch)
        own = None
        if build := self._own_build(cell):
            own = build.folder
            of_workload += own_package_mounts([own, *build.roots], cell.workload)
        variables = environment(cell, lease, self._settings, _PYTHON, inside, probe, own)
        access = cell.workload.access
        has_network = bool(access and (access.network or not access.has_sandbox))
        if "NCCL_SOCKET_IFNAME" in variables and not has_network:  # it lacks the host's interface
            variables["NCCL_SOCKET_IFNAME"] = "lo"
        # A vendor's base asks for every card, and an engine may be set up to grant that.
        variables["NVIDIA_VISIBLE_DEVICES"] = ",".join(lease.uuids) or "void"
        for_gpus: dict[str, Any] = {
            "device_requests": [
                DeviceRequest(
                    device_ids=list(lease.uuids), capabilities=[["gpu", "compute", "utility"]]
                )
            ],
            "ulimits": [Ulimit(name="memlock", soft=-1, hard=-1)],  # for NCCL, as is the shm
            "shm_size": "1g",
        }
        program: dict[str, Any] = {
            "entrypoint": [str(_PYTHON), "-m", "replicheck_probe", str(inside)],
            "working_dir": str(inside / "work"),
            "environment": variables,
        }
        if shell is not None:
            program = {
                "entrypoint": shell_command(shell),
                "working_dir": str(own_folder),
                "environment": for_shell(cell, variables, _PYTHON, scratch, inside),
                "stdin_open": True,
                "tty": os.isatty(0) and os.isatty(1),
            }
        return self._engine.containers.create(
            self._images[cell.stack.name],
            mounts=[
                *self._stack_mounts[cell.stack.name],
                *of_workload,
                *gpu_library_mounts(variables),
                Mount(str(probe / paths.PROBE.name), str(paths.PROBE), "bind", read_only=True),
                Mount(str(inside), str(scratch), "bind"),
            ],
            user=f"{os.getuid()}:{os.getgid()}",
            network_mode="host" if has_network else "none",
            hostname="localhost",  # JAX's ranks find one another by resolving it
            mem_limit=self._memory,
            memswap_limit=self._memory,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            init=True,
            labels={OWNER_LABEL: Owner.this_process().label, "replicheck.cell": cell.id},
            log_config=LogConfig(type="none"),  # the engine's log has no bound
            use_config_proxy=False,
            **program,
            **(for_gpus if lease.uuids else {}),
        )

    def check_host(
        self, device_kind: DeviceKind, stacks: Sequence[Stack]
    ) -> tuple[list[HostCheck], dict[Path, int]]:
        return host_checks.check_engine(device_kind, stacks, self._base_image)

    def prune(self, keep: Collection[str]) -> list[tuple[str, bool]]:
        with engine_errors("removing images"):
            remove_orphans(self._engine)
            is_kept = functools.partial(image_pruning.is_current, locks=keep)
            return list(image_pruning.prune_images(self._engine, is_kept))

    def archive(self, stacks: Sequence[Stack], into: Archive) -> Iterator[Archived]:
        failures = []
        for name in dict.fromkeys(bases.base_name(stack, self._base_image) for stack in stacks):
            try:
                yield self._archive_base(name, into)
            except MachineError as error:
                named = name or default_base.NAME
                failures.append(f"the base {named} could not be archived: {error}")
        if failures:
            raise MachineError("\n".join(failures))

    def _archive_base(self, name: str | None, into: Archive) -> Archived:
        if name is None:
            return archiving.add(default_base.NAME, base_lock.read(), into, self._stop)
        with engine_errors("copying it"):
            return bases.add_to_archive(self._engine, name, into, self._stop)

    def close(self) -> None:
        self._held.close()
