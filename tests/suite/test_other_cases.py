"""Every case beyond the core ones, for real, and the table of results."""

import itertools
import re

import pytest

import results
from replicheck.catalog.catalog import Catalog
from replicheck.model.versions import unmet
from samples import ROOT

NEWEST = ("current", "jax")
MATRIX = results.by_case(results.full_matrix())
# One case for each symptom: an error, a crash, a hang and wrong values.
IN_MAKE_TEST = (
    "make_mesh_explicit_axes",
    "negative_dilated_pad_abort",
    "callback_error_hang",
    "pmap_psum_in_loss",
)
CHANGED = results.changed_cases()


def parts():
    """The newest stacks on several devices, and all of a case that has changed.

    They take minutes, so most cases that have not changed run only in `make test-all`.
    """
    for case in Catalog().cases():
        if "core" not in case.spec.tags or case.name in CHANGED:
            allowed = {str(cell.devices) for cell in MATRIX[case.name]}
            for stack, counts in itertools.product(case.spec.stacks, ({"1"}, {"2", "4"})):
                always = case.name in CHANGED or (stack in NEWEST and "1" not in counts)
                if always and (devices := ",".join(sorted(counts & allowed))):
                    marks = [] if case.name in (*CHANGED, *IN_MAKE_TEST) else [pytest.mark.slow]
                    yield pytest.param(case.name, stack, devices, marks=marks)


@pytest.mark.stacks
@pytest.mark.parametrize(("case", "stack", "devices"), list(parts()))
def test_every_cell_is_as_expected(project, case, stack, devices):
    result = project.run(case, "--stack", stack, "--devices", devices, cases=ROOT / "cases")
    assert result.code == 0, result.stdout
    assert "passed" in {v for (variant, _), v in result.verdicts.items() if variant == "fixed"}


@pytest.mark.slow
@pytest.mark.stacks
@pytest.mark.parametrize("case", MATRIX)
def test_every_case_passes_verify(project, case):
    """One repeat is forked and one is fresh, so this also compares the two on the whole matrix."""
    result = project.stored("verify", case, "--repeat", "2", "--cases", ROOT / "cases")
    assert result.code == 0, result.stdout


def test_the_table_of_results_is_in_step_with_the_cases():
    cells = results.full_matrix()
    expected = {cell.id: results.expected_verdict(cell) for cell in cells}
    assert results.tables(cells, expected) in results.PAGE.read_text(), "run `make results`"


@pytest.mark.parametrize("name", [c.name for c in Catalog().cases() if c.spec.kind != "guard"])
def test_a_bug_is_reproduced_and_each_of_its_boundaries_has_a_stack_on_both_sides(name):
    cells = MATRIX[name]
    assert any(cell.symptom for cell in cells if cell.variant.startswith("repro"))
    for expectation in cells[0].workload.expectations:
        for package, versions in expectation.when.items():
            for bound in versions.split(","):
                sides = {bool(unmet({package: bound}, cell.stack.packages)) for cell in cells}
                assert sides == {True, False}, f"{package}{bound}"


def test_an_edited_case_counts_as_changed(tmp_path, monkeypatch):
    digests = results.digests(results.full_matrix())
    listing = digests | {"yolo_loss_concat": "0" * 12}
    del listing["bidaf_ema_scope"]
    monkeypatch.setattr(results, "PAGE", tmp_path / "results.md")
    results.PAGE.write_text("".join(f"{name} {digest}\n" for name, digest in listing.items()))
    assert results.changed_cases() == {"yolo_loss_concat", "bidaf_ema_scope"}


@pytest.mark.stacks
def test_only_a_full_run_of_the_changed_cases_renews_the_table(core_run, core_devices, monkeypatch):
    monkeypatch.setattr(results, "changed_cases", lambda: {"yolo_loss_concat", "guard_adam"})
    refusal = "have changed: guard_adam$" if core_devices == "1,2,4" else "is not a full run"
    with pytest.raises(SystemExit, match=refusal):
        results.page(core_run.out)
    if core_devices == "1,2,4":
        monkeypatch.setattr(results, "changed_cases", lambda: {"yolo_loss_concat"})
        assert re.search("ran apart from the rest: .*yolo_loss_concat", results.page(core_run.out))
