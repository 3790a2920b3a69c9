"""What the host asks of a sandbox, what the sandbox reports, and the proof that it holds."""

import contextlib
import json
import os
from typing import Any, Iterator, List, NamedTuple

from replicheck_probe._system.exchange import Exchange

FILE, LOG = "sandbox.json", "sandbox.log"

_WAYS_ON = (
    "Use --runtime docker, or pass --no-sandbox to let the script change your real files and use "
    "the network"
)


class Plan(NamedTuple):
    """As the host's execute/sandbox/session.py writes it."""

    writable: List[str]  # replicheck's own folders, which the script really writes to
    shared_memory: str  # the one of them for private files that belong in /dev/shm
    temporary: List[str]  # the folders to remove if the host is killed
    canary: str  # a real file that is in none of them
    network: bool
    is_in_container: bool  # where the user's files are mounted read-only
    paths: List[str]  # the working folder, and the paths among the arguments and the variables
    caches: List[str]  # of datasets


def read(exchange: Exchange) -> Plan:
    return Plan(**exchange.read(FILE))


def report(exchange: Exchange, event: str, subject: Any = "", detail: Any = "") -> None:
    """Adds a line to the log, which the host's execute/sandbox/events.py reads."""
    words = [os.fsdecode(word) for word in (event, subject, detail)]
    with open(exchange.path(LOG), "a", encoding="ascii") as log:
        log.write(json.dumps(words) + "\n")


def is_confined(plan: Plan) -> bool:
    """Tries to write to the real canary, and beside it. Says whether the kernel refused both."""
    for path in (plan.canary, plan.canary + "-new"):
        with contextlib.suppress(OSError), open(path, "ab", buffering=0) as file:
            file.write(b"arrived")
            return False
    return os.path.isfile(plan.canary)


@contextlib.contextmanager
def or_refuse_to_start(exchange: Exchange) -> Iterator[None]:
    """Ends the cell, before the script's first line, if the block raises OSError."""
    try:
        yield
    except OSError as error:
        message = f"the script was not started, as your files cannot be protected here: {error}"
        report(exchange, "unavailable", f"{message}. {_WAYS_ON}")
        os._exit(1)
