"""The reference pages are in step with the code."""

import json
import re
import runpy
from typing import get_args

import pytest
import yaml

from replicheck.catalog.case_file import CaseFile, PastedError, SearchHints
from replicheck.catalog.settings import Settings
from replicheck.catalog.stack_folder import StackFile
from replicheck.catalog.waivers import Quarantine, Waiver
from replicheck.model import expectation
from replicheck.model.finding import Cause
from replicheck.model.stack import GpuBuild
from replicheck.record.bisect_json import Bisection
from replicheck.record.gate_json import Gate
from samples import ROOT


def read(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def test_the_page_of_commands_is_in_step_with_their_help():
    generator = runpy.run_path(str(ROOT / "docs/make_commands.py"))
    assert read("reference.md") == generator["page"](), "run `make docs`"


@pytest.mark.parametrize(
    ("page", "table"),
    [
        ("cases.md", CaseFile),
        ("cases.md", SearchHints),
        ("cases.md", PastedError),
        ("cases.md", expectation.Expectation),
        ("cases.md", expectation.Raises),
        ("cases.md", expectation.Diverges),
        ("cases.md", expectation.Hangs),
        ("cases.md", expectation.Crashes),
        ("stacks.md", StackFile),
        ("stacks.md", GpuBuild),
        ("reference.md", Waiver),
        ("reference.md", Quarantine),
        ("reference.md", Settings),
        ("reference.md", Gate),
        ("reference.md", Bisection),
    ],
)
def test_every_key_is_documented(page, table):
    text = read(page)
    keys = [field.alias or name for name, field in table.model_fields.items()]
    assert [key for key in keys if f"`{key}`" not in text] == []


def test_every_cause_of_a_finding_is_documented():
    assert [cause for cause in get_args(Cause) if f"`{cause}`" not in read("check.md")] == []


def test_every_input_and_output_of_the_action_is_documented():
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    names = [*action["inputs"], *action["outputs"]]
    assert [name for name in names if f"`{name}`" not in read("reference.md")] == []


def test_each_command_that_was_released_is_documented_with_its_flags():
    released = json.loads((ROOT / "tests/released/c6cee7d/interface.json").read_text())["commands"]
    sections = dict(re.findall(r"^### (.*)\n([^#]*(?:#[^# ][^#]*)*)", read("reference.md"), re.M))
    for name, command in released.items():
        for flag in command["flags"]:
            is_listed = re.search(f"[` ]{flag}[` ]", sections[name])
            is_negation = f"`{flag.replace('--no-', '--')}`" in sections[name]
            assert is_listed or (is_negation and flag in sections["Shared flags"]), (name, flag)


def test_every_field_of_a_run_and_of_a_cell_is_documented():
    schema = json.loads((ROOT / "reports/run.schema.json").read_text())
    fields = [*schema["properties"], *schema["$defs"]["CellRecord"]["properties"]]
    text = read("reference.md")
    assert [field for field in fields if f"`{field}`" not in text] == []


@pytest.mark.parametrize("pattern", [r'"(REPLICHECK_[A-Z_]+)"', r'"(--replicheck-[a-z-]+)"'])
def test_every_variable_and_pytest_option_is_documented(pattern):
    names = set()
    for file in (ROOT / "harness/replicheck").rglob("*.py"):
        names.update(re.findall(pattern, file.read_text(encoding="utf-8")))
    assert names
    text = read("reference.md")
    assert [name for name in sorted(names) if f"`{name}" not in text] == []
