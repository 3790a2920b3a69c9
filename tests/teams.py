"""A team's git repository with real lock files, and the stacks that come of them."""

import contextlib
import os
import subprocess
import sys
import textwrap
import threading

from uv import find_uv_bin

from replicheck.catalog.catalog import Catalog
from replicheck.provision import prefix
from replicheck.provision.projects import own_packages, poetry_lock
from replicheck.provision.resolver import Resolver

HATCH = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
POETRY_CORE = (
    '[build-system]\nrequires = ["poetry-core"]\nbuild-backend = "poetry.core.masonry.api"\n'
)


def standard(name, *dependencies, more="", build=HATCH):
    """The text of a pyproject.toml. `more` starts in its [project] table."""
    header = f'[project]\nname = "{name}"\nversion = "1.0"\nrequires-python = ">=3.10"\n'
    return f"{header}dependencies = {list(dependencies)}\n{textwrap.dedent(more)}\n{build}"


def uv_index(index):
    return f'[[tool.uv.index]]\nname = "team"\nurl = "{index}"\n'


def poetry_source(index):
    return f'[[tool.poetry.source]]\nname = "team"\nurl = "{index}"\n'


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


class Team:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=main")

    def write(self, files):
        write(self.folder, files)
        return self

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def _call(self, *command, at=".", **variables):
        done = subprocess.run(
            command,
            cwd=self.folder / at,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def git(self, *arguments):
        return self._call("git", "-c", "user.name=a", "-c", "user.email=a@example.org", *arguments)

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message=change")
        return self.git("rev-parse", "HEAD")

    def uv(self, *arguments, at="."):
        return self._call(find_uv_bin(), *arguments, at=at, UV_PYTHON=sys.executable)

    def poetry(self, *arguments, release=None):
        """Runs the Poetry that replicheck installs, or another release."""
        quiet = {"POETRY_VIRTUALENVS_CREATE": "false", "POETRY_KEYRING_ENABLED": "false"}
        if release:
            tool = [find_uv_bin(), "tool", "run", "--python", sys.executable, f"poetry=={release}"]
        else:
            tool = [poetry_lock.installed_poetry(threading.Event()), "-m", "poetry"]
        return self._call(*tool, "--no-cache", *arguments, **quiet)

    def state(self):
        """Every file and folder, with those that git ignores and git's own."""
        return {
            path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
            for path in self.folder.rglob("*")
            if ".git/objects"
            not in str(path)  # git dates an object anew when a copy writes its twin
        }


def resolved(reference, **options):
    (stack,) = Resolver(Catalog(), "cpu", **options).stacks(str(reference))
    return stack


def versions(stack):
    return {name: version for name, version in stack.packages.items() if name != "python"}


def printed(stack, code):
    """Builds the stack and its own packages, and returns what the code prints there."""
    stop = threading.Event()
    with contextlib.ExitStack() as held:
        built = held.enter_context(prefix.use_prefix(stack, stop))
        variables = {"PATH": f"{built}/bin", "PYTHONDONTWRITEBYTECODE": "1"}
        if stack.lock.own:
            own = held.enter_context(own_packages.use_own_build(stack, stop)).folder
            variables |= {"PYTHONUSERBASE": str(own), "PATH": f"{built}/bin:{own}/bin"}
        program = f"from importlib.metadata import version\n{textwrap.dedent(code)}"
        done = subprocess.run(
            [built / "bin/python", "-c", program],
            cwd="/",
            env=variables,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
