"""A release: its version, its tag and its package."""

import re
import subprocess
import sys
import tomllib
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest

from samples import ROOT

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def make_dist(tag, out):
    """`--old-file` keeps make from installing anew while other tests run."""
    words = ["make", "--old-file=.venv/installed", f"BIN={Path(sys.executable).parent}", "dist"]
    words += [f"TAG={tag}", f"DIST={out}"]
    return subprocess.run(words, cwd=ROOT, capture_output=True, text=True)


def test_the_newest_release_in_the_changelog_is_this_one():
    assert re.findall(r"^## (\d\S*)$", (ROOT / "CHANGELOG.md").read_text(), re.M)[0] == VERSION


@pytest.mark.parametrize("tag", ["v0.0.1", VERSION, f"v{VERSION}rc1"])
def test_a_tag_that_is_not_the_version_is_refused(tmp_path, tag):
    done = make_dist(tag, tmp_path / "dist")
    assert done.returncode != 0
    assert f"The tag {tag} is not v{VERSION}" in done.stderr
    assert not (tmp_path / "dist").exists()


@pytest.mark.stacks  # the build downloads its back end
def test_the_right_tag_gives_a_complete_package(tmp_path):
    done = make_dist(f"v{VERSION}", tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / f"replicheck-{VERSION}.tar.gz").exists()
    with zipfile.ZipFile(tmp_path / f"replicheck-{VERSION}-py3-none-any.whl") as wheel:
        names = set(wheel.namelist())
        metadata = message_from_bytes(wheel.read(f"replicheck-{VERSION}.dist-info/METADATA"))
    fields = {"Summary", "License-Expression", "Keywords", "Classifier", "Requires-Python"}
    assert fields <= set(metadata.keys())
    assert {f"replicheck-{VERSION}.dist-info/licenses/LICENSE", "replicheck/py.typed"} <= names
    cases = {f"replicheck/bundled/{p.relative_to(ROOT)}" for p in ROOT.glob("cases/*/case.toml")}
    assert cases and cases <= names
