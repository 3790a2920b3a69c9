"""The cause of a finding from its replays, and its line from the operations of the step."""

from pathlib import Path

import pytest
from jobs import KERNEL, OTHER, call, job, judged

from replicheck.check.judge.causes.divergence import Divergence
from replicheck.check.output import finding_text
from replicheck.model.finding import Finding
from replicheck.model.trace import Graph, Op, SourceLine


def cause(same, rotated, framework="tf2"):
    def run(**passes):
        passes = {name: {"gradient": [value]} for name, value in passes.items()}
        return job(call(gradient=[KERNEL], **passes), notes={"framework": framework})

    several = job(call(gradient=[OTHER]), notes={"framework": framework})
    controls = {"explain": run(same=same, whole=OTHER, rotated=rotated), "again": run(same=KERNEL)}
    return judged(several, run(), controls=controls).result.findings[0].cause


@pytest.mark.parametrize(
    ("same", "rotated", "expected", "under_jit"),
    [
        (KERNEL, OTHER, "per-shard", "unknown"),
        (KERNEL, KERNEL, "not-reduced", "unknown"),
        (2 * KERNEL, OTHER, "scale", "scale"),
        (KERNEL + OTHER, OTHER, "unknown", "unknown"),
        (KERNEL / 2, KERNEL, "not-reduced", "scale"),
        (KERNEL + OTHER, KERNEL, "unknown", "unknown"),
    ],
)
def test_the_replays_tell_the_cause(same, rotated, expected, under_jit):
    assert (cause(same, rotated), cause(same, rotated, "jax")) == (expected, under_jit)


@pytest.mark.parametrize(("wrong", "cause"), [(2 * KERNEL, "scale"), (KERNEL[::-1], "unknown")])
def test_without_replays_only_an_exact_multiple_has_a_cause(wrong, cause):
    several, one = (job(call(gradient=[gradient])) for gradient in (wrong, KERNEL))
    assert judged(several, one).result.findings[0].cause == cause


def parting(*ops, power=0):
    """Each op is (kind, inputs, shape), on a line of its own. `b` is the rows, `n` the devices."""

    def graph(n):
        made = []
        for line, (kind, inputs, shape) in enumerate([("shard", [], "b"), ("state", [], ""), *ops]):
            sizes = [{"b": 8 // n, "n": n}[letter] for letter in shape]
            more = {"value": sizes[0], "shape": ()} if kind == "constant" else {"shape": sizes}
            made.append(Op(name=kind, kind=kind, inputs=inputs, source=line, **more))
        sources = [SourceLine(file="t.py", line=i, function="f", code="") for i in range(len(made))]
        return Graph(ops=made, sources=sources, results={"w": len(made) - 1}, power=power)

    return Divergence(graph(4), graph(1), 4, "w")


MEAN = [("linear", [0], ""), ("constant", [], "b"), ("divide", [2, 3], "")]  # lines 2 to 4


def test_a_factor_is_blamed_on_the_operation_that_nothing_corrects():
    summed = [*MEAN, ("all_sum", [4], "")]
    assert parting(*summed, ("add", [1, 5], "")).scale().line == 5
    averaged = [*summed, ("constant", [], "n"), ("divide", [5, 6], "")]
    assert parting(*averaged, ("add", [1, 7], "")).scale() is None
    assert parting(*averaged, ("divide", [7, 6], ""), ("add", [1, 8], "")).scale().line == 8


def test_a_loss_whose_gradients_are_added_up_must_be_a_share():
    assert parting(("mean", [0], ""), ("linear", [2], ""), power=-1).scale().line == 2
    assert parting(("linear", [0], ""), power=-1).scale() is None
    unscaled = [("linear", [0], ""), ("other", [1], ""), ("add", [2, 3], "")]
    assert parting(*unscaled, power=-1).scale().line == 3


@pytest.mark.parametrize(
    ("ops", "line"),
    [
        ([("add", [0, 4], "b")], 5),
        ([("other", [4], "")], 5),
        ([("divide", [1, 4], "")], 5),
        ([("multiply", [4, 4], "")], 5),
        ([("multiply", [0, 0], "bb")], 5),
        ([("multiply", [1, 4], ""), ("all_sum", [5], ""), ("other", [6], "")], None),
    ],
)
def test_a_shards_own_value_may_only_be_scaled_and_added_up(ops, line):
    found = parting(*MEAN, *ops).per_shard()
    assert (found and found.line) == line


def test_a_shards_own_value_must_not_reach_a_weight():
    assert parting(*MEAN, ("add", [1, 4], "")).not_reduced().line == 5
    assert parting(*MEAN, ("all_sum", [4], ""), ("add", [1, 5], "")).not_reduced() is None


def test_the_users_text_stays_text_in_an_annotation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a,b:c.py").touch()
    fields = {"file": "a,b:c.py", "line": 3, "code": "x % 2", "located": "call"}
    found = [
        Finding(phase="fit", kind="logs", devices=n, text="one\n::error::two", **fields)
        for n in (2, 4)
    ]
    (line,) = finding_text.annotations(found, tmp_path)
    assert line.startswith(
        "::error title=replicheck%3A unknown on 4 devices,file=a%2Cb%3Ac.py,line=3::one%0A::error"
    )
    assert ("\n" in line, "x %25 2" in line) == (False, True)


def test_what_follows_from_a_fault_is_listed_under_it():
    def found(kind, cause, line, located="function", call="a"):
        place = {"file": "t.py", "line": line, "code": "", "located": located}
        return Finding(
            phase="fit", kind=kind, devices=2, text=kind, cause=cause, call=call, **place
        )

    findings = [
        found("gradient", "scale", 3, "operation"),
        *[found("logs", "unknown", 1)] * 80,
        found("outputs", "scale", 3, "operation", call="b"),
        found("state", "not-reduced", 1),
        found("metrics", "scale", 9, "operation"),
        found("outputs", "unknown", 20, call="b"),
    ]
    faults = finding_text.faults_of(findings)
    counts = [(fault.first.kind, len(fault.effects)) for fault in faults]
    assert counts == [("gradient", 81), ("state", 0), ("metrics", 0), ("outputs", 0)]
    assert faults[0].details[-2:] == ["also: logs", "and 78 more follow, which check.json lists"]
    assert len(list(finding_text.annotations(findings, Path()))) == 4
