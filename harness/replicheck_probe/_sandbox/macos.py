"""The sandbox on macOS, written from clonefile(2) and sandbox-exec(1). It has not run on a Mac.

The script works in clones of its folders, which share their blocks with the real files. The kernel
refuses any other write, so a path that is written out in the script is refused and not redirected.
"""

import json
import os
import re
import subprocess
import sys
from typing import Callable, Dict, List

from replicheck_probe._sandbox import plan
from replicheck_probe._sandbox.plan import Plan
from replicheck_probe._system import libc
from replicheck_probe._system.exchange import Exchange

_PRIVATE = "private"


def enter(exchange: Exchange) -> None:
    """Starts the probe again under `sandbox-exec`. The second time, it proves that and returns."""
    wanted = plan.read(exchange)
    with plan.or_refuse_to_start(exchange):
        if not exchange.has(_PRIVATE):
            variables = move_into_clones(exchange, wanted, _clone)
            command = ["/usr/bin/sandbox-exec", "-p", profile(wanted, _listening_ports())]
            command += [sys.executable, "-m", "replicheck_probe", exchange.folder]
            os.execve(command[0], command, variables)
        if not plan.is_confined(wanted):
            raise OSError("a write to a real file arrived in spite of sandbox-exec")
    plan.report(exchange, "confined", "sandbox-exec")


def move_into_clones(
    exchange: Exchange, wanted: Plan, clone: Callable[[str, str], None]
) -> Dict[str, str]:
    """Clones the script's folders, and points its request at them. Returns its variables."""
    root, home = exchange.path(_PRIVATE), os.environ["HOME"]
    cloned: List[str] = []
    os.makedirs(root + home)
    for path in sorted({*wanted.paths, *filter(os.path.exists, wanted.caches)}):
        if not any(_is_inside(path, other) for other in cloned):
            os.makedirs(os.path.dirname(root + path), exist_ok=True)
            if path == home or _is_inside(home, path):
                raise OSError(f"{path} is too much to clone; run it in the project's own folder")
            clone(os.path.realpath(path), root + path)
            cloned.append(path)
    _link_the_rest(root, "/", cloned)

    def moved(text: str) -> str:
        name, equals, value = text.rpartition("=")
        is_moved = any(_is_inside(value, path) for path in (*cloned, home))
        return name + equals + root + value if is_moved else text

    request = exchange.read("request.json")
    check = request["check"]
    check.update(arguments=list(map(moved, check["arguments"])))
    check.update(folder=moved(check["folder"]), target=moved(check["target"]))
    exchange.write("request.json", request)
    kept = ("PATH", "PYTHONPATH", "PYTHONUSERBASE", "CUDA_CACHE_PATH", "TMPDIR")
    return {name: text if name in kept else moved(text) for name, text in os.environ.items()}


def _link_the_rest(root: str, folder: str, cloned: List[str]) -> None:
    """Fills the folders above the clones with links, so that the script can read all else."""
    for name in os.listdir(folder):
        path = os.path.join(folder, name)
        if not os.path.lexists(root + path):
            os.symlink(path, root + path)
        elif path not in cloned:
            _link_the_rest(root, path, cloned)


def profile(wanted: Plan, ports: List[int]) -> str:
    """The rules for `sandbox-exec`, of which the last that matches decides."""
    own = " ".join(f"(subpath {json.dumps(path, ensure_ascii=False)})" for path in wanted.writable)
    rules = ["(version 1)", "(allow default)", "(deny file-write*)"]
    rules.append(f'(allow file-write* {own} (subpath "/dev"))')
    if not wanted.network:
        rules.append("(deny network-outbound)")
        rules.append(f'(allow network-outbound {own} (remote ip "localhost:*"))')
        rules += (f'(deny network-outbound (remote ip "localhost:{port}"))' for port in ports)
    return "\n".join(rules)


def _listening_ports() -> List[int]:
    """Those of the servers that run before the script does."""
    table = subprocess.run(["/usr/sbin/netstat", "-an"], stdout=subprocess.PIPE).stdout
    if not table:
        raise OSError("netstat did not list this machine's servers")
    return sorted({int(port) for port in re.findall(rb"\.(\d+) +\*\.\*", table)})


def _clone(real: str, private: str) -> None:
    try:
        libc.call("clonefile", os.fsencode(real), os.fsencode(private), 0)
    except OSError as error:
        raise OSError(
            f"{real} could not be cloned ({error}); TMPDIR must be on its volume"
        ) from None


def _is_inside(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")
