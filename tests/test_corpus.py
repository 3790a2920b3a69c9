"""Every case beyond the core ones, for real."""

import pytest

from replicheck.catalog.folders import Catalog
from samples import ROOT

pytestmark = pytest.mark.stacks

NEWEST = ("current", "jax")
PAIRS = [
    pytest.param(case.name, stack, marks=() if stack in NEWEST else pytest.mark.slow)
    for case in Catalog().cases()
    if "core" not in case.spec.tags
    for stack in case.spec.stacks
]


@pytest.mark.parametrize(("case", "stack"), PAIRS)
def test_every_cell_is_as_expected(project, case, stack):
    result = project.run(case, "--stack", stack, cases=ROOT / "cases")
    assert result.code == 0, result.stdout
    assert "passed" in {v for (variant, _), v in result.verdicts.items() if variant == "fixed"}
