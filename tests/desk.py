"""A user's files, a check of a script among them, and a watch on every change to the real ones."""

import contextlib
import ctypes
import json
import os
import stat
import struct
import subprocess
import sys
import textwrap
from pathlib import Path

import unprivileged
from projects import Project, lacking
from samples import eventually

# For each system: the calls that it refuses, and what then protects the files.
SYSTEMS = {
    "namespaces": ("", "namespaces"),
    "no namespaces": ("unshare", "Landlock"),
    "Ubuntu 24.04": ("mount", "Landlock"),
}
_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200  # of inotify: all but reads
# The script prints this, and goes on when the test has made the file `go`.
WAIT = """
import os, time
print("waiting", os.getpid(), flush=True)
while not os.path.exists(os.environ["GO"]):
    time.sleep(0.02)
"""


class Desk:
    """`work` is the working folder, `home` the home folder, and `far` any other."""

    def __init__(self, folder):
        self.folder = folder
        self.work, self.home, self.far, self.tmp = folders = [
            folder / name for name in ("work", "home", "far", "tmp")
        ]
        for own in folders:
            own.mkdir()
        self.project = Project(self.work)
        self.project.cases.rmdir()
        self.env = self.project.env
        self.env.pop("XDG_STATE_HOME", None)
        self.env.pop("XDG_CACHE_HOME", None)
        self.env |= {"HOME": str(self.home), "TMPDIR": str(self.tmp), "FAR": str(self.far)}
        self.env["REPLICHECK_CACHE"] = str(folder / "cache")
        self.project.may_fork = False  # the forks' server has chosen its temporary folder
        self.stack, self.flags, self._runs = sys.executable, [], 0
        self.belongs_to_nobody = False

    def without_privilege(self, refused_calls):
        if sys.platform != "linux":
            lacking("this needs Linux")
        seen = os.pathsep.join([str(self.folder), str(Path(self.stack).parents[1])])
        self.project.program = [unprivileged.__file__, refused_calls, seen]
        self.belongs_to_nobody = True

    def fill(self, *names):
        for name in names:
            path = self.work / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"precious {path.name}")

    def _arguments(self, source, flags, arguments):
        self._runs += 1
        self.out = self.folder / f"out{self._runs}"
        if source is not None:
            (self.work / "job.py").write_text(textwrap.dedent(source))
        if self.belongs_to_nobody and os.getuid() == 0:
            owner = f"{unprivileged.NOBODY}:{unprivileged.NOBODY}"
            subprocess.run(["chown", "-hR", "--from=0:0", owner, self.folder], check=True)
        variables = ["--env", f"FAR={self.far}", "--env", f"GO={self.far}/go"]
        words = ["check", "job.py", "--stack", self.stack, "--devices", "2", "--out", self.out]
        return [*words, *variables, *self.flags, *flags, "--", *arguments]

    def check(self, source, *flags, arguments=(), may_change=()):
        """Checks the script. No real file may change meanwhile, but for these names."""
        words = self._arguments(source, flags, arguments)
        with self.watching(may_change):
            result = self.project.command(*words)
        result.out = self.out
        if (self.out / "check.json").exists():
            result.check = json.loads((self.out / "check.json").read_text())
            first = result.cell("script", 2)
            result.outcome, result.log = first["outcome"], self.log()
        assert not list(self.tmp.iterdir()), "it left temporary files behind"
        return result

    def log(self):
        return "".join(log.read_text() for log in self.out.glob("cells/*/script/*/2-cpu/log.txt"))

    @contextlib.contextmanager
    def waiting_check(self, source, *flags):
        """Yields the command's process, once its script has come to WAIT."""
        with self.project.start(*self._arguments(source, flags, ())) as command:
            try:
                eventually(lambda: "waiting" in self.log() or command.poll() is not None, 600)
                assert command.poll() is None, (command.communicate(), self.log())
                yield command
            finally:
                command.kill()

    def go(self):
        (self.far / "go").touch()

    def state(self):
        """The mode, the content and the times of every real file."""
        found = {}
        for path in (path for top in (self.work, self.home, self.far) for path in top.rglob("*")):
            status = path.lstat()
            is_read = stat.S_ISREG(status.st_mode) and status.st_size < 1 << 20
            content = path.read_bytes() if is_read else None
            found[path] = (status.st_mode, content, status.st_mtime_ns, status.st_ctime_ns)
        return found

    @contextlib.contextmanager
    def watching(self, may_change=()):
        """Fails if the kernel reports any change to a real file, even one that is undone."""
        libc = ctypes.CDLL(None)
        watch, before = libc.inotify_init1(os.O_NONBLOCK), self.state()
        for path in (self.work, self.home, self.far, *filter(Path.is_dir, before)):
            assert libc.inotify_add_watch(watch, bytes(path), _CHANGES) >= 0
        yield
        with open(watch, "rb", buffering=0) as events:
            data, changed = events.read(1 << 20) or b"", set()
        while data:
            (length,) = struct.unpack_from("I", data, 12)
            changed.add(data[16 : 16 + length].rstrip(b"\0").decode())
            data = data[16 + length :]
        unexpected = [name for name in changed if not name.startswith(tuple(may_change))]
        assert not unexpected, unexpected
        assert may_change or self.state() == before


def ran_to_its_end(result):
    assert result.outcome["kind"] == "returned", result.log or result.stdout
