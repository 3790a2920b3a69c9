"""Runs an exported script as its reader will: with the stack's packages and nothing of ours."""

import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from replicheck.execute.environment import inherited
from replicheck.execute.watch import STARTUP_LIMIT
from replicheck.model.expectation import Crashes, Diverges, Hangs, Raises, Symptom
from replicheck.support.cancellation import Stopped, kill_group

_TRACEBACK = re.compile(r"^(Traceback \(most recent|Timeout \(\d|.*Check failed)", re.MULTILINE)
_SHOWN_LINES = 60


@dataclass(frozen=True)
class BareRun:
    """The exit status and the output of one run of an exported script."""

    status: int
    output: str

    def shows(self, symptom: Symptom) -> bool:
        match symptom:
            case Raises():
                named = re.search(rf"\b{re.escape(symptom.type)}: ", self.output)
                return bool(self.status and named and re.search(symptom.match, self.output))
            case Diverges():
                return bool(
                    self.status and re.search(r"^AssertionError", self.output, re.MULTILINE)
                )
            case Hangs():
                return "Timeout (" in self.output and f" in {symptom.function}\n" in self.output
            case Crashes():
                return bool(self.status and re.search(symptom.match, self.output))

    @property
    def failure(self) -> str:
        """The output from the traceback on, without the paths of this machine."""
        start = _TRACEBACK.search(self.output)
        text = self.output[start.start() if start else 0 :]
        lines = re.sub(r"""(?<![\w.])/[^\n"']*?/(?=(site-packages|python3\.\d+)/)""", ".../", text)
        kept = lines.rstrip().splitlines()
        if len(kept) > _SHOWN_LINES:
            kept[_SHOWN_LINES // 2 : -_SHOWN_LINES // 2] = ["[...]"]
        if self.status < 0:
            kept.append(f"(killed by {signal.Signals(-self.status).name})")
        return "\n".join(kept)


def run_bare(
    python: Path, files: Mapping[str, bytes], script: str, deadline: float, stop: threading.Event
) -> BareRun:
    """Runs `script`, one of the `files`, in a temporary folder and a minimal environment."""
    with tempfile.TemporaryDirectory(prefix="replicheck-export-") as name:
        folder = Path(name).resolve()
        write_files(folder, files)
        variables = inherited() | {"PATH": "/usr/bin:/bin", "HOME": name, "LANG": "C.UTF-8"}
        variables |= {"PYTHONDONTWRITEBYTECODE": "1", "NO_GCE_CHECK": "true"}
        with tempfile.TemporaryFile() as log:
            child = subprocess.Popen(
                [python, "-s", script],
                cwd=folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            until = time.monotonic() + STARTUP_LIMIT + deadline
            while child.poll() is None and time.monotonic() < until and not stop.wait(0.05):
                pass
            kill_group(child)
            if stop.is_set():
                raise Stopped
            log.seek(0)
            output = log.read().decode("utf-8", "replace")
    return BareRun(child.returncode, output.replace(f"{folder}/", ""))


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
