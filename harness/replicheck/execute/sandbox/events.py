"""Reads the log in which the probe says what a script tried to write and to reach."""

import contextlib
import ipaddress
import json
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from replicheck.model.sandbox import SandboxReport

_FILE = "sandbox.log"
_MOST_LISTED = 200  # the record has them for each run


@dataclass
class Log:
    means: str = ""  # empty until the confinement was proved
    unavailable: str = ""  # why it could not be
    has_own_network: bool = False
    listens: bool = False  # on a port of its own choice
    changes: dict[str, str] = field(default_factory=dict)
    private: dict[str, str] = field(default_factory=dict)  # where each new file or folder is
    refused: dict[str, str] = field(default_factory=dict)
    blocked: list[str] = field(default_factory=list)
    looked_up: list[str] = field(default_factory=list)

    def add(self, event: str, subject: str, detail: str) -> None:
        match event:
            case "confined":  # the changes so far were its proof
                self.means, self.has_own_network = subject, bool(detail)
                self.changes.clear()
            case "unavailable":
                self.unavailable = subject
            case "created" | "changed" | "deleted":
                self._add_change(event, subject, detail)
            case "refused":
                self.refused.setdefault(subject, detail)
            case "listens":
                self.listens = True
                self.blocked = [address for address in self.blocked if address != subject]
            case "reached":
                self.blocked = [address for address in self.blocked if address != subject]
            case "blocked":
                self.blocked.append(subject)
            case "looked up":
                self.looked_up.append(subject)
            case _:
                raise KeyError(event)

    def _add_change(self, change: str, path: str, private: str) -> None:
        was_there = path not in self.private and (path in self.changes or change != "created")
        if was_there:
            self.changes[path] = "deleted" if change == "deleted" else "changed"
        elif change == "deleted":
            del self.changes[path], self.private[path]
        else:
            self.changes[path], self.private[path] = "created", private

    def report(self, kept: Sequence[Path], has_network: bool) -> SandboxReport:
        # What would have been lost comes before what would have been added.
        changes = sorted(self.changes.items(), key=lambda item: (item[1] == "created", item[0]))
        discarded = (item for item in changes if Path(item[0]) not in kept)
        return SandboxReport(
            means=self.means,
            discarded={_text(path): how for path, how in islice(discarded, _MOST_LISTED)},
            refused={_text(path): why for path, why in islice(self.refused.items(), _MOST_LISTED)},
            kept=tuple(_text(str(path)) for path in kept[:_MOST_LISTED]),
            blocked=tuple(map(_text, self._addresses()[:_MOST_LISTED])),
            needs_to_run_alone=has_network or (self.listens and not self.has_own_network),
        )

    def _addresses(self) -> list[str]:
        """Returns the blocked addresses, with looked-up host names in place of a name server."""
        servers = [address for address in self.blocked if address.endswith(":53")]
        others = [address for address in self.blocked if address not in servers]
        names = list(filter(_is_another_hosts, self.looked_up)) if self.blocked else []
        asked = names or [f"the name server at {address}" for address in servers[:1]]
        return list(dict.fromkeys([*asked, *others]))


def read(scratch: Path) -> Log:
    log = Log()
    with contextlib.suppress(FileNotFoundError):
        for line in (scratch / _FILE).read_bytes().splitlines():
            with contextlib.suppress(ValueError):  # a kill may have cut the last line short
                log.add(*json.loads(line))
    return log


def _is_another_hosts(name: str) -> bool:
    host = name.rpartition(":")[0] or name
    for text in (host, name):
        with contextlib.suppress(ValueError):
            ipaddress.ip_address(text)
            return False
    return host not in ("localhost", socket.gethostname())


def _text(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")
