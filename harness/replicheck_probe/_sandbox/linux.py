"""The sandbox on Linux. The cell confines itself, and its parent redirects its calls."""

import errno
import functools
import os
import shutil

from replicheck_probe._sandbox import landlock, namespaces, network, plan
from replicheck_probe._sandbox.file_calls import FileCalls
from replicheck_probe._sandbox.private_files import PrivateFiles
from replicheck_probe._sandbox.quick_imports import QuickImports
from replicheck_probe._system.exchange import Exchange
from replicheck_probe._system.paused_call import PausedCall
from replicheck_probe._system.tracer import Tracer

_ALLOW_NAMESPACES = (
    "To allow user namespaces, run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0` on "
    "Ubuntu, or `sudo sysctl user.max_user_namespaces=10000` elsewhere. A container needs "
    "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined`"
)


class Sandbox:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._plan = plan.read(exchange)
        self._report = functools.partial(plan.report, exchange)
        os.mkdir(exchange.path("private"))
        files = PrivateFiles(
            os.fsencode(exchange.path("private")),
            os.fsencode(self._plan.shared_memory),
            [os.fsencode(folder) for folder in self._plan.writable],
        )
        self._imports = QuickImports(exchange.path("probe"))
        self._file_calls = FileCalls(files, self._report, self._imports.note_change)
        self.tracer = Tracer([*self._file_calls.effects, *network.EFFECTS])
        self._network = network.Network(
            files, self.tracer.threads, self._plan.network, self._report
        )
        self._has_namespaces = not self._plan.is_in_container and namespaces.can_enter(
            self._plan.writable, self._plan.network
        )

    def start_in_child(self) -> None:
        """Confines this process, and proves it. If that fails, the process ends."""
        with plan.or_refuse_to_start(self._exchange):
            means = self._confine()
            if not plan.is_confined(self._plan):
                raise OSError(f"a write to a real file arrived in spite of {means}")
            self.tracer.pause_calls()
            with open(self._plan.canary, "w+b") as private:
                private.write(b"private")
            if self._plan.is_in_container:
                os.makedirs(os.environ["HOME"], exist_ok=True)
        self._imports.install()
        has_own_network = means != "Landlock" and not self._plan.network
        if has_own_network and "NCCL_SOCKET_IFNAME" in os.environ:
            os.environ["NCCL_SOCKET_IFNAME"] = "lo"
        # A folder that has changed may be on another file system than its parent.
        os.environ["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"
        self._report("confined", means, "own network" if has_own_network else "")

    def handle(self, call: PausedCall) -> None:
        (self._network if call.kind.effect in network.EFFECTS else self._file_calls).handle(call)

    def clean_up(self) -> None:
        """Removes the script's private files after the host was killed."""
        for folder in self._plan.temporary:
            shutil.rmtree(folder, ignore_errors=True)

    def _confine(self) -> str:
        if self._plan.is_in_container:
            return "read-only mounts"
        if self._has_namespaces:
            namespaces.enter(self._plan.writable, self._plan.network)
            return "namespaces"
        try:
            landlock.restrict(self._plan.writable)
        except OSError as error:
            reason = os.strerror(error.errno or errno.ENOSYS)
            raise OSError(
                f"this system allows neither user namespaces nor Landlock ({reason}). "
                f"{_ALLOW_NAMESPACES}"
            ) from None
        return "Landlock"
