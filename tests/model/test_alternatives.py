"""A version range that leaves out the releases between two others."""

import pytest
from pydantic import TypeAdapter, ValidationError

from replicheck.model.versions import Range, can_hold_together, unmet

RANGE = {"keras": ">=2.13,<3 || >=3.5"}


@pytest.mark.parametrize(
    ("version", "is_inside"), [("2.12", False), ("2.15.0", True), ("3.4.1", False), ("3.16", True)]
)
def test_a_release_lies_in_one_of_the_alternatives(version, is_inside):
    assert (unmet(RANGE, {"keras": version}) is None) == is_inside
    assert can_hold_together(RANGE, {"keras": f"=={version}"}) == is_inside


@pytest.mark.parametrize("text", [">=3 ||", ">=3 || new", ">=3 || >2,<1", ">=3 | <2"])
def test_a_faulty_alternative_is_refused(text):
    with pytest.raises(ValidationError, match="version"):
        TypeAdapter(Range).validate_python(text)
