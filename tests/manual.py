"""Reads the code blocks of a page as steps, and follows them as a reader would.

- `LANGUAGE title="NAME"`: a file to save. With the language `diff`, an edit of that file.
- `console`: commands after `$ `, each followed by lines that it must print, in that order. `...`
  stands for any text. A command must exit 0, unless `$ echo $?` follows and shows another code.
"""

import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from markdown_it import MarkdownIt

from samples import ROOT

TUTORIAL = ROOT / "docs/tutorial.md"
PROGRAMS = Path(sys.executable).parent


@dataclass
class Command:
    line: str
    shown: list[str] = field(default_factory=list)
    code: int = 0

    def follow(self, folder, programs=PROGRAMS):
        path = f"{programs}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            self.line,
            shell=True,
            cwd=folder,
            env=os.environ | {"PATH": path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=1500,
        )
        transcript = f"$ {self.line}\n{done.stdout}{done.stderr}"
        assert done.returncode == self.code, transcript
        assert first_missing(self.shown, done.stdout) is None, transcript


@dataclass
class NewFile:
    name: str
    text: str

    def follow(self, folder, programs=PROGRAMS):
        (folder / self.name).write_text(self.text)


@dataclass
class Edit:
    name: str
    diff: str

    def follow(self, folder, programs=PROGRAMS):
        lines = self.diff.splitlines(keepends=True)
        before = "".join(line[1:] for line in lines if not line.startswith("+"))
        after = "".join(line[1:] for line in lines if not line.startswith("-"))
        text = (folder / self.name).read_text()
        assert text.count(before) == 1, f"the diff does not fit {self.name}"
        (folder / self.name).write_text(text.replace(before, after))


def first_missing(shown, printed):
    """Returns the first shown line that was not printed in its turn. Spacing does not count."""
    remaining = (" ".join(line.split()) for line in printed.splitlines())
    for line in shown:
        words = " ".join(line.split())
        if words in ("", "..."):
            continue
        pattern = ".*".join(re.escape(part) for part in words.split("..."))
        if not any(re.fullmatch(pattern, candidate) for candidate in remaining):
            return line
    return None


def commands(block):
    """Returns the commands of one `console` block."""
    found = []
    lines = iter(block.replace("\\\n", " ").splitlines())
    for line in lines:
        if line == "$ echo $?":
            found[-1].code = int(next(lines))
        elif line.startswith("$ "):
            found.append(Command(line.removeprefix("$ ")))
        else:
            found[-1].shown.append(line)
    return found


def code_blocks(page):
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    return [token for token in tokens if token.type in ("fence", "code_block")]


def shown_commands(page):
    """Returns each command that a page shows with its output."""
    blocks = (block for block in code_blocks(page) if block.info == "console")
    return [command for block in blocks for command in commands(block.content)]


def tutorial_steps():
    """Returns everything that the reader does after the installation."""
    installation, *blocks = code_blocks(TUTORIAL)
    assert installation.info == "sh"
    found = []
    for block in blocks:
        if block.info == "console":
            found += commands(block.content)
            continue
        titled = re.fullmatch(r'(\w+) title="(.+)"', block.info)
        assert titled, f"the block at line {block.map[0] + 1} would not be tested"
        language, name = titled.groups()
        if language == "diff":
            found.append(Edit(name, block.content))
        else:
            found.append(NewFile(name, block.content))
    return found
