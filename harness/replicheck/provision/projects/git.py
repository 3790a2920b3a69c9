"""Reads a user's git repository. Nothing here changes its files, its index or its references."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from replicheck.provision import credentials, installers
from replicheck.support.errors import BadInput, MachineError

_SUBMODULE = "160000"


def _git(
    folder: Path, *arguments: str, given: bytes = b"", variables: Mapping[str, str] | None = None
) -> bytes:
    """Returns what git prints, or raises MachineError with its reason."""
    quiet = {"GIT_OPTIONAL_LOCKS": "0", "GIT_LFS_SKIP_SMUDGE": "1", "LC_ALL": "C"}
    try:
        done = subprocess.run(
            ["git", "--literal-pathspecs", "-C", folder, *arguments],
            input=given,
            capture_output=True,
            env={**installers.inherited(), **quiet, **(variables or {})},
        )
    except FileNotFoundError:
        raise MachineError("git is not installed") from None
    if done.returncode:
        reason = " ".join(os.fsdecode(done.stderr).split())
        raise MachineError(f"git: {credentials.hidden(reason)}")
    return done.stdout


def _line(folder: Path, *arguments: str) -> str:
    return os.fsdecode(_git(folder, *arguments)).removesuffix("\n")


def _listed(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def root_of(folder: Path) -> Path | None:
    """Returns the top of the working tree that has this folder, if git tracks files in it."""
    try:
        if _git(folder, "ls-files", "-z", "."):
            return Path(_line(folder, "rev-parse", "--show-toplevel"))
    except MachineError:
        pass
    return None


def working_files(root: Path) -> list[str]:
    """Returns the paths that are tracked or not ignored. A nested repository is one path."""
    return _listed(_git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard"))


@dataclass(frozen=True)
class Revision:
    """A commit of the repository whose working tree is at `root`."""

    root: Path
    commit: str

    @staticmethod
    def named(name: str, folder: Path) -> "Revision":
        """Looks up what a user typed, in the repository that has this folder."""
        try:
            root = Path(_line(folder, "rev-parse", "--show-toplevel"))
        except MachineError as error:
            raise BadInput(f'no such file, and "{name}" is no revision here: {error}') from None
        if commit := _commit(root, name):
            return Revision(root, commit)
        advice = ""
        if _commit(root, f"origin/{name}"):
            advice = f'; it has "origin/{name}"'
        elif _line(root, "rev-parse", "--is-shallow-repository") == "true":
            advice = "; this clone is shallow, so fetch that revision, or `git fetch --unshallow`"
        raise BadInput(f'git knows no revision "{name}" in {root}{advice}')

    @staticmethod
    def head(root: Path) -> "Revision | None":
        """Returns what is checked out, or None before the first commit."""
        commit = _commit(root, "HEAD")
        return Revision(root, commit) if commit else None

    def read(self, path: Path) -> bytes | None:
        """Returns a file as it was, or None if there was none. Links are followed."""
        name = os.fsencode(f"{self.commit}:{path.relative_to(self.root)}\n")
        answer = _git(self.root, "cat-file", "--batch", "--follow-symlinks", given=name)
        header, _, content = answer.partition(b"\n")
        return content[:-1] if header.split()[1:2] == [b"blob"] else None

    def is_untracked(self, path: Path) -> bool:
        """Whether the working tree has this file, and git does not track it there."""
        return path.is_file() and not _git(path.parent, "ls-files", "-z", path.name)

    def files(self, folder: Path) -> tuple[list[str], list[str]]:
        """Returns the files and the submodules that were in a folder, as paths from the root."""
        place = str(folder.relative_to(self.root))
        listed = _listed(_git(self.root, "ls-tree", "-rz", self.commit, "--", place))
        entries = [(line.split(" ", 1)[0], line.split("\t", 1)[1]) for line in listed]
        files = [path for mode, path in entries if mode != _SUBMODULE]
        return files, [path for mode, path in entries if mode == _SUBMODULE]

    def check_out(self, files: Iterable[str], into: Path) -> None:
        """Writes these files below another folder, through an index of its own."""
        with tempfile.TemporaryDirectory() as scratch:
            own = {"GIT_INDEX_FILE": f"{scratch}/index"}
            plain = ("-c", "core.splitIndex=false", "-c", "core.hooksPath=/dev/null")
            _git(self.root, *plain, "read-tree", "--no-sparse-checkout", self.commit, variables=own)
            names = b"".join(os.fsencode(name) + b"\0" for name in files)
            flags = ("--force", "-z", "--stdin", f"--prefix={into}/")
            _git(self.root, *plain, "checkout-index", *flags, given=names, variables=own)

    def tags(self) -> str:
        return _line(self.root, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")

    def lend_history(self, copy: Path) -> None:
        """Turns a copy of the files into a repository at this commit, so a build sees the tags.

        It reads the user's objects, and has its own index and references.
        """
        hashing = _line(self.root, "rev-parse", "--show-object-format")
        _git(copy, "init", "--quiet", "--template=", f"--object-format={hashing}")
        objects, shallow = (
            self.root / _line(self.root, "rev-parse", "--git-path", name)
            for name in ("objects", "shallow")
        )
        (copy / ".git/objects/info/alternates").write_bytes(os.fsencode(objects))
        if shallow.exists():
            shutil.copyfile(shallow, copy / ".git/shallow")
        tags = (line.split(" ", 1) for line in self.tags().splitlines())
        updates = [f"create {name} {target}\n" for target, name in tags]
        updates.append(f"update HEAD {self.commit}\n")
        plain = ("-c", "core.hooksPath=/dev/null")
        _git(copy, *plain, "update-ref", "--stdin", given=os.fsencode("".join(updates)))
        _git(copy, *plain, "read-tree", "HEAD")


def _commit(root: Path, name: str) -> str | None:
    try:
        return _line(root, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    except MachineError:
        return None
