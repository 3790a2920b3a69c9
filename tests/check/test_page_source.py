"""The lines that the page shows around a finding."""

from types import SimpleNamespace

import pytest

from replicheck.check.notebook import CodeCell
from replicheck.check.output.source import lines_around
from replicheck.model.finding import Finding

CODE = '''login("bob", f"hunter{2}")  # the token is abc
def step(x):
    """Two
    lines."""
    return pmean(x, "é")
'''
FAULTY = 'return pmean(x, "é")'


def shown(folder, file="job.py", line=5, code=FAULTY, notebook=()):
    place = {"file": file, "line": line, "code": code, "located": "operation"}
    finding = Finding(phase="fit", kind="gradient", devices=2, text="", **place)
    lines = lines_around(finding, SimpleNamespace(folder=folder, notebook=notebook))
    return [(line.number, line.text.strip(), line.is_faulty) for line in lines]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_the_faulty_line_keeps_its_strings(tmp_path, encoding, newline):
    (tmp_path / "job.py").write_text(CODE, encoding=encoding, newline=newline)
    first, *others = shown(tmp_path)
    assert not [word for word in ("bob", "hunter", "abc") if word in first[1]]
    assert (first[1][:6], others[0], others[-1]) == (
        "login(",
        (2, "def step(x):", False),
        (5, FAULTY, True),
    )


def test_a_notebook_shows_its_cell(tmp_path):
    cells = [CodeCell(1, "x = 1"), CodeCell(11, CODE)]
    assert shown(tmp_path, "job.ipynb, cell 11", notebook=cells)[-1] == (5, FAULTY, True)


@pytest.mark.parametrize("place", [{"file": "gone.py"}, {"line": 2}, {"line": 99}, {"file": None}])
def test_a_file_that_has_changed_since_shows_nothing(tmp_path, place):
    (tmp_path / "job.py").write_text(CODE)
    assert shown(tmp_path, **place) == []
