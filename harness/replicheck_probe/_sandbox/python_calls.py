"""Reports what only the script's Python can tell: the names of hosts, and the kernel's refusals."""

import errno
import sys
from typing import Any, Set

from replicheck_probe._sandbox import plan
from replicheck_probe._system.exchange import Exchange


def report_names_looked_up(exchange: Exchange) -> None:
    """Without a name server, the script never gets as far as the address that it wanted."""
    seen: Set[str] = set()

    def audit(event: str, arguments: Any) -> None:
        if event in ("socket.getaddrinfo", "socket.gethostbyname") and arguments[0]:
            host, port = (*arguments, None)[:2]
            host = host.decode("ascii", "replace") if isinstance(host, bytes) else host
            name = f"{host}:{port}" if port else str(host)
            if name not in seen:
                seen.add(name)
                plan.report(exchange, "looked up", name)

    if hasattr(sys, "addaudithook") and not plan.read(exchange).network:
        sys.addaudithook(audit)


def report_if_refused(exchange: Exchange, error: BaseException) -> None:
    """The error that ended the script may be a write that was never redirected."""
    refusal = errno.EPERM if sys.platform == "darwin" else errno.EROFS
    if isinstance(error, OSError) and error.errno == refusal and isinstance(error.filename, str):
        plan.report(exchange, "refused", error.filename, "the sandbox has no private place for it")
