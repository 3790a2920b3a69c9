"""`report` on the shards of a sweep. Nothing is run."""

from datetime import UTC, datetime

import pytest

from replicheck.record.sweep_json import Coverage, Finding, Stage, Sweep, read_sweep
from replicheck.report.write_report import write_report
from replicheck.support.errors import BadInput

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def finding(name, title, program):
    words = {"signature": name, "details": "is off", "script": f"findings/{name}.py"}
    lists = {"features": [title], "members": [title], "matches": []}
    return Finding(
        id=name,
        symptom="differs",
        title=title,
        program=program,
        programs=2,
        is_new=True,
        **words,
        **lists,
    )


def shard(folder, place, covered=("sin",), seed=0, **fields):
    usual = {
        "command": f"replicheck sweep --seed {seed} --shard {place} --runtime docker",
        "packages": {"jax": "1"},
        "finished": NOW,
        "first_pass": Stage(programs=3, seconds=1),
        "programs": {"agrees": 3},
        "coverage": Coverage(covered=list(covered), not_covered={}, left_out={}, not_compared=[]),
    }
    on = {"suite": "jax", "stack": "s", "reference": "s", "devices": 4, "device_kind": "cpu"}
    folder.mkdir(parents=True)
    record = Sweep(**on, seed=seed, started=NOW, **usual | fields)
    (folder / "sweep.json").write_text(record.model_dump_json())
    return folder


def test_shards_add_up_and_one_cause_is_one_finding(tmp_path):
    shard(tmp_path / "all/a", "1/2", findings=[finding("f", "pad, grad", "long program")])
    shard(tmp_path / "all/b", "2/2", ["cos"], findings=[finding("f", "pad", "short")])
    _, decision = write_report([tmp_path / "all"], (), None, tmp_path / "whole/sweep.json")
    whole = read_sweep(tmp_path / "whole")
    assert (decision.exit_code, whole.command) == (1, "replicheck sweep --seed 0 --runtime docker")
    assert (whole.programs, whole.first_pass.programs) == ({"agrees": 6}, 6)
    assert whole.coverage.covered == ["cos", "sin"]
    (found,) = whole.findings
    assert (found.title, found.programs, found.members) == ("pad", 4, ["pad, grad", "pad"])
    assert found.script == "../all/b/findings/f.py"


@pytest.mark.parametrize(("finished", "code"), [(NOW, 0), (None, 3)])
@pytest.mark.parametrize(("kind", "start"), [(None, "# Sweep of jax"), ("junit", "<")])
def test_the_whole_has_ended_only_if_each_shard_has(tmp_path, finished, code, kind, start):
    parts = [shard(tmp_path / "a", "1/2"), shard(tmp_path / "b", "2/2", finished=finished)]
    text, decision = write_report(parts, (), kind, None)
    assert (decision.exit_code, text.startswith(start)) == (code, True)


@pytest.mark.parametrize(
    ("place", "fields", "message"),
    [
        ("1/3", {}, "shard 1/3 is given twice"),
        ("2/3", {}, "shard 3/3 is missing"),
        ("2/2", {}, "they differ in the number of shards"),
        ("2/3", {"seed": 1}, "they differ in their flags"),
        ("2/3", {"packages": {"jax": "2"}}, "they differ in their packages"),
    ],
)
def test_what_is_not_one_whole_sweep_is_refused(tmp_path, place, fields, message):
    parts = [shard(tmp_path / "a", "1/3"), shard(tmp_path / "b", place, **fields)]
    with pytest.raises(BadInput, match=message):
        write_report(parts, (), None, None)


def test_a_record_is_never_overwritten_and_a_run_is_not_mixed_in(tmp_path):
    whole = shard(tmp_path / "a", "1/1")
    before = (whole / "sweep.json").read_text()
    with pytest.raises(BadInput, match="is a folder or a record"):
        write_report([whole], (), None, whole / "sweep.json")
    with pytest.raises(BadInput, match="holds no sweep"):
        write_report([whole, tmp_path / "run"], (), None, None)
    with pytest.raises(BadInput, match="no HTML"):
        write_report([whole], (), "html", None)
    assert (whole / "sweep.json").read_text() == before
