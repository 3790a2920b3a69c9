"""Follows docs/tutorial.md as a reader would, and checks what it says will happen.

Its first block is the installation, which tests/repository/test_installed.py covers.
"""

import pytest

from manual import Command, first_missing, shown_commands, tutorial_steps
from samples import ROOT


@pytest.mark.stacks
def test_the_tutorial_works_as_written(tmp_path):
    for step in tutorial_steps():
        step.follow(tmp_path)


def test_the_finding_in_the_readme_is_that_of_the_tutorial():
    quoted = shown_commands(ROOT / "README.md")[0]
    tested = next(s for s in tutorial_steps() if isinstance(s, Command) and s.line == quoted.line)
    assert first_missing(quoted.shown, "\n".join(tested.shown)) is None


@pytest.mark.parametrize(
    ("shown", "missing"),
    [
        (["2 cpu DIFFERS", "...", "Record: ..."], None),
        (["2 cpu"], "2 cpu"),
        (["Record: ...", "2 cpu DIFFERS"], "2 cpu DIFFERS"),
    ],
)
def test_shown_lines_must_be_printed_whole_and_in_order(shown, missing):
    assert first_missing(shown, "2 cpu  DIFFERS\n  step 0\nRecord: run.json\n") == missing
