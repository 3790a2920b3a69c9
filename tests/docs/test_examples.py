"""Runs the command with which each page opens, and checks the output that the page shows."""

import re
from ctypes.util import find_library

import pytest

import results
from manual import shown_commands
from samples import ROOT

medium, stacks, slow = pytest.mark.medium, pytest.mark.stacks, pytest.mark.slow


@pytest.fixture
def clone(tmp_path):
    """A folder with what the commands name, so that their records stay out of the checkout."""
    for name in ("docs", "ci", "pyproject.toml"):
        (tmp_path / name).symlink_to(ROOT / name)
    return tmp_path


@pytest.mark.parametrize(
    "page",
    [
        pytest.param("cases.md", marks=medium),
        pytest.param("reference.md", marks=medium),
        pytest.param("stacks.md", marks=medium),
        pytest.param("architecture.md", marks=medium),
        pytest.param("check.md", marks=stacks),
        pytest.param("nightly.md", marks=[stacks, slow]),
        pytest.param("gate.md", marks=[stacks, slow]),
        pytest.param("sweep.md", marks=[stacks, slow]),
    ],
)
def test_a_page_opens_with_real_output(clone, page):
    shown_commands(ROOT / "docs" / page)[0].follow(clone)


@medium
@pytest.mark.skipif(bool(find_library("nvidia-ml")), reason="this host has NVIDIA's driver")
def test_the_gpu_page_shows_a_host_with_no_gpu(clone):
    shown_commands(ROOT / "docs/gpu.md")[0].follow(clone)


@stacks
@slow
def test_the_five_failures_give_the_grid_of_the_readme(clone):
    shown_commands(ROOT / "README.md")[1].follow(clone)


def test_the_readme_counts_the_cases_as_the_table_of_results_does():
    readme = " ".join((ROOT / "README.md").read_text().split())
    said = re.search(r"has (\d+) bugs, and (\d+) of them .*? Another (\d+) cases guard", readme)
    pattern = r"## (\d+) bugs, (\d+) of them silent.*## (\d+) guards"
    assert said.groups() == re.search(pattern, results.PAGE.read_text(), re.DOTALL).groups()
