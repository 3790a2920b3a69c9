"""The rules of docs/architecture.md that import-linter cannot check."""

import ast
import re

import pytest

from replicheck.cli.app import COMMANDS
from samples import ROOT

HOST, PROBE = ROOT / "harness/replicheck", ROOT / "harness/replicheck_probe"


def test_at_most_five_files_lie_loose_in_a_package():
    for package in (HOST, PROBE):
        assert 0 < len([path for path in package.iterdir() if path.is_file()]) <= 5


def test_each_module_of_cli_is_a_command():
    assert {path.stem for path in HOST.glob("cli/*.py")} - {"app", "__init__"} == {
        name.replace("-", "_") for name in COMMANDS
    }


def test_only_check_and_upgrade_ask_for_the_kind_of_a_workload():
    asking = set()
    for path in HOST.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            is_test = isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
            asks = is_test or isinstance(node, ast.MatchClass)
            if asks and re.search(r"\b(Case|Script)\b", ast.unparse(node)):
                asking.add(path.relative_to(HOST).parts[0])
    assert asking == {"check", "upgrade"}


PAGE = (ROOT / "docs/architecture.md").read_text()
PATHS = sorted(set(re.findall(r"`([\w/.]+(?:\.py|\.jinja|/))`", PAGE)))


@pytest.mark.parametrize("path", PATHS)
def test_the_architecture_names_only_files_that_exist(path):
    drivers = PROBE / "_check/drivers"
    inner = (HOST / "sweep", HOST / "upgrade", HOST / "provision/projects", drivers)
    roots = (ROOT, HOST.parent, HOST, PROBE, ROOT / "tests", *inner)
    assert any((root / path).exists() for root in roots)
