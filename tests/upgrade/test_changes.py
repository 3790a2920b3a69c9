"""How the gate classes a cell from its two outcomes, and what it decides."""

import dataclasses
from datetime import date

import numpy as np
import pytest

from replicheck.catalog.waivers import Waiver
from replicheck.judge import case_verdict
from replicheck.model.decision import Item
from replicheck.model.lock import GitRelease, Lock, Project
from replicheck.model.stack import Stack
from replicheck.record import bisect_json, gate_json
from replicheck.record.run_json import CellRecord, Run, StackRecord
from replicheck.record.sweep_json import Finding, Sweep
from replicheck.upgrade import bisect_search, gate_decision, known_bugs
from replicheck.upgrade.cell_pairs import CellPair
from replicheck.upgrade.changes import Change, classify
from replicheck.upgrade.gate_decision import Compared
from replicheck.upgrade.side import Side
from samples import cell, evidence, returned

RIGHT = {"gradient": [1.0, 2.0], "loss": 3.0}
REFERENCE = returned(RIGHT, devices=1)
WORKS = returned(RIGHT)
DOUBLED = returned(RIGHT | {"gradient": [2.0, 4.0]})
ALL_DOUBLED = returned({"gradient": [2.0, 4.0], "loss": 6.0})
TRIPLED = returned(RIGHT | {"gradient": [3.0, 6.0]})
NAN = returned(RIGHT | {"gradient": [np.nan, 1.0]})
IDLE = returned(RIGHT, devices_used=("cpu:0",))
DOUBLED_AND_IDLE = returned(DOUBLED.values, devices_used=("cpu:0",))
TROUBLE = evidence("error", message="disk full")
RATIO = 'diverges = { value = "gradient", ratio = "devices" }'


def raised(message, kind="ValueError", module=None):
    return evidence("raised", type=kind, message=message, module=module)


def in_graph(line, cause):
    """As TensorFlow words it: the cause comes after pages of traceback."""
    frames = f'  File "/site/keras/trainer.py", line {line}, in step{line}\n\n' * 20
    opening = "Graph execution error:\n\nDetected at node x defined at (most recent call last):"
    return raised(f"{opening}\n{frames}{cause}\n\t [[{{{{node x}}}}]] [Op:__inference_f_{line}]")


def hung(place):
    return evidence("hung", blocked_in=("wait", place, "<module>"), blocked_at=place, busy=False)


def aborted(words):
    return evidence("crashed", signal="SIGABRT", log=f"F x.cc:1] Check failed: {words}\n")


def side(seen, of, reference=REFERENCE):
    judged = (
        case_verdict.judge_reference(of, seen)
        if of.is_reference
        else case_verdict.judge(of, seen, reference)
    )
    fields = {"verdict": judged.verdict, "reason": judged.reason, "outcome": seen.outcome}
    record = CellRecord.model_construct(**fields, rerun="again", matches=None, stack="sample")
    return Side(of, record, seen, seen if of.is_reference else reference)


@pytest.mark.parametrize("documented", ["", RATIO])
@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        (WORKS, WORKS, "unchanged"),
        (WORKS, DOUBLED, "regressed"),
        (WORKS, raised("no"), "regressed"),
        (DOUBLED, WORKS, "fixed"),
        (raised("no"), WORKS, "fixed"),
        (DOUBLED, DOUBLED, "still-broken"),
        (NAN, NAN, "still-broken"),
        (DOUBLED, TRIPLED, "regressed"),
        (DOUBLED, ALL_DOUBLED, "regressed"),
        (ALL_DOUBLED, DOUBLED, "still-broken"),
        (DOUBLED, returned({"gradient": [2.0, 4.0]}), "regressed"),
        (DOUBLED, returned(DOUBLED.values | {"more": 1.0}), "regressed"),
        (raised("7", "XlaError"), raised("7", "JaxError"), "regressed"),
        (raised("7", "XlaError"), raised("8", "XlaError"), "still-broken"),
        (IDLE, IDLE, "still-broken"),
        (DOUBLED, IDLE, "regressed"),
        (DOUBLED, DOUBLED_AND_IDLE, "regressed"),
        (DOUBLED_AND_IDLE, DOUBLED, "still-broken"),
        (raised("bad shape"), DOUBLED, "regressed"),
        (DOUBLED, raised("bad shape"), "regressed"),
        (raised("bad shape at /a/b.py:12"), raised("bad shape at /c/b.py:40"), "still-broken"),
        (raised("bad shape", "XlaError"), raised("bad shape", "JaxError"), "still-broken"),
        (raised("bad shape"), raised("no such attribute"), "regressed"),
        (
            raised("'a'", "KeyError", "builtins"),
            raised("'a'", "NameError", "builtins"),
            "regressed",
        ),
        (raised("a b " * 99 + "no feed"), raised("a b " * 99 + "bad shape"), "regressed"),
        (in_graph(1, "Incompatible shapes"), in_graph(1, "You must feed a value"), "regressed"),
        (in_graph(1, "Incompatible shapes"), in_graph(2, "Incompatible shapes"), "still-broken"),
        (hung("a.py:train"), hung("a.py:train"), "still-broken"),
        (hung("a.py:train"), hung("a.py:save"), "regressed"),
        (aborted("has_layout() 1"), aborted("has_layout() 2"), "still-broken"),
        (aborted("has_layout()"), aborted("is_tuple()"), "regressed"),
        (WORKS, TROUBLE, "inconclusive"),
        (TROUBLE, WORKS, "inconclusive"),
        (TROUBLE, DOUBLED, "inconclusive"),
    ],
)
def test_a_class_follows_what_was_seen_and_not_what_was_expected(documented, before, after, kind):
    of = cell(documented)
    assert classify(side(before, of), side(after, of)).kind == kind


@pytest.mark.parametrize(
    ("draws", "kind", "uncompared"),
    [
        ((None, None), "regressed", False),
        (("a", "a"), "regressed", False),
        (("a", "b"), "unchanged", True),
    ],
)
def test_a_reference_that_moves_regresses_unless_its_random_numbers_did(draws, kind, uncompared):
    of = cell().reference
    before = returned(RIGHT, devices=1, draws=draws[0])
    after = returned(RIGHT | {"loss": 3.1}, devices=1, draws=draws[1])
    change = classify(side(before, of), side(after, of))
    assert (change.kind, bool(change.uncompared)) == (kind, uncompared)
    assert (change.reason == "works") == uncompared


QUOTED = 'raises = { type = "ValueError", match = "bad shape" }'
QUOTED_AS_KEY = QUOTED.replace("Value", "Key")
BAD_SHAPE = raised("bad shape", "ValueError", "builtins")
OFF = 'diverges = { value = "gradient", by = [0.5, 3.0] }'
ABORTS = 'crashes = { signal = "SIGABRT", match = "Check failed" }'


@pytest.mark.parametrize(
    ("documented", "before", "after", "kind"),
    [
        ([QUOTED] * 2, BAD_SHAPE, raised("x has a bad shape"), "still-broken"),
        ([QUOTED, ""], BAD_SHAPE, raised("a bad shape", "JaxError", "jax"), "still-broken"),
        ([QUOTED] * 2, BAD_SHAPE, raised("no feed"), "regressed"),
        ([QUOTED] * 2, BAD_SHAPE, raised("bad shape", "KeyError", "builtins"), "regressed"),
        (
            [QUOTED, QUOTED_AS_KEY],
            BAD_SHAPE,
            raised("bad shape", "KeyError", "builtins"),
            "still-broken",
        ),
        ([OFF] * 2, DOUBLED, TRIPLED, "still-broken"),
        ([RATIO, OFF], DOUBLED, TRIPLED, "regressed"),
        ([ABORTS] * 2, aborted("has_layout()"), aborted("is_tuple()"), "still-broken"),
    ],
)
def test_a_documented_failure_may_vary_within_what_is_documented(documented, before, after, kind):
    assert classify(*map(side, (before, after), map(cell, documented))).kind == kind


def test_one_device_need_not_be_seen_to_work():
    seen, unseen = (returned(DOUBLED.values, devices=1, devices_used=u) for u in (("cpu:0",), ()))
    one = cell(devices=1)
    assert classify(side(seen, one), side(unseen, one)).kind == "still-broken"


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        (WORKS, TROUBLE, Change("inconclusive", "on the candidate: disk full")),
        (
            TROUBLE,
            WORKS,
            Change("inconclusive", "on the baseline: disk full", is_about_baseline=True),
        ),
        (raised("a"), WORKS, Change("fixed", "raised ValueError: a")),
        (
            raised("a"),
            raised("b"),
            Change(
                "regressed",
                "the symptom changed: raised ValueError: b; before: raised ValueError: a",
            ),
        ),
    ],
)
def test_a_change_says_what_happened_on_which_side(before, after, change):
    assert classify(side(before, cell()), side(after, cell())) == change


def test_values_that_moved_are_reported_once_under_the_reference():
    moved, reference = returned(DOUBLED.values, devices=1), cell().reference
    assert classify(side(WORKS, cell()), side(DOUBLED, cell(), moved)) == Change(
        "unchanged", "works"
    )
    reason = "its values moved between the stacks: gradient is 2.00x the baseline"
    assert classify(side(REFERENCE, reference), side(moved, reference)) == Change(
        "regressed", reason
    )


def decided(kinds, *waivers, today=date(2027, 1, 1)):
    of = cell()
    record = side(WORKS, of).record
    results = [
        CellPair(dataclasses.replace(of, devices=2**i), record, record, Change(kind, "why"))
        for i, kind in enumerate(kinds)
    ]
    return gate_decision.decide((of.stack, of.stack), "cpu", Compared(results), waivers, today)


@pytest.mark.parametrize(
    ("kinds", "decision"),
    [
        (["unchanged", "fixed", "still-broken"], "approve"),
        (["unchanged", "inconclusive"], "inconclusive"),
        (["regressed", "inconclusive"], "block"),
        ([], "inconclusive"),
    ],
)
def test_only_new_harm_blocks_and_missing_evidence_never_approves(kinds, decision):
    assert decided(kinds).decision == decision


def test_a_waiver_holds_for_its_cells_until_the_end_of_its_day():
    waiver = Waiver(case="sample", devices=[1], reason="unused", expires=date(2027, 1, 1))
    assert decided(["regressed"], waiver).decision == "approve"
    assert decided(["regressed", "regressed"], waiver).decision == "block"
    assert decided(["inconclusive"], waiver).decision == "inconclusive"
    assert decided(["unchanged"], waiver).unused_waivers == [waiver]
    late = decided(["regressed"], waiver, today=date(2027, 1, 2))
    assert (late.decision, late.expired_waivers) == ("block", [waiver])


def test_a_workaround_can_go_only_if_every_count_works():
    assert decided(["unchanged", "fixed"]).workarounds_to_drop == ["sample"]
    assert decided(["fixed", "still-broken"]).workarounds_to_drop == []
    assert decided(["fixed", "inconclusive"]).workarounds_to_drop == []


def gated(*pairs):
    """Each pair is a cell of one case, and what it did on the baseline and on the candidate."""
    results = []
    for of, *seen in pairs:
        before, after = (side(evidence, of) for evidence in seen)
        results.append(CellPair(of, before.record, after.record, classify(before, after)))
    return gate_decision.decide((cell().stack,) * 2, "cpu", Compared(results), (), date(2027, 1, 1))


def test_a_case_that_works_on_neither_side_is_not_covered():
    gone, alone = (
        raised("no file"),
        evidence("raised", devices=1, type="OSError", message="no file"),
    )
    dead = gated((cell(), gone, gone), (cell().reference, alone, alone))
    assert (dead.decision, dead.changes) == ("inconclusive", [])
    assert dead.not_covered == {"sample": "works on neither side: raised ValueError: no file"}
    on_one = gated((cell(), gone, gone), (cell().reference, REFERENCE, REFERENCE))
    assert (on_one.decision, on_one.not_covered) == ("approve", {})


def test_a_numpy_reference_covers_nothing_by_itself():
    in_numpy = dataclasses.replace(cell().reference, variant="reference")
    gone = raised("no file")
    assert gated((cell(), gone, gone), (in_numpy, REFERENCE, REFERENCE)).decision == "inconclusive"
    known = gated((cell(RATIO), DOUBLED, DOUBLED), (in_numpy, REFERENCE, REFERENCE))
    assert known.decision == "approve"
    lacking = gated((cell(), gone, gone), (cell(devices=4), TROUBLE, TROUBLE))
    assert (lacking.decision, lacking.not_covered) == ("inconclusive", {})


@pytest.mark.parametrize("after", [returned(RIGHT | {"loss": 4.0}, devices=1), raised("no")])
def test_a_reference_that_worked_on_the_baseline_excuses_no_missing_evidence(after):
    in_numpy = dataclasses.replace(cell().reference, variant="reference")
    decided = gated((cell(), TROUBLE, TROUBLE), (in_numpy, REFERENCE, after))
    assert (decided.decision, decided.not_covered) == ("block", {})


def test_a_case_is_covered_only_if_it_works_or_fails_as_documented_on_a_side():
    alone = evidence("raised", devices=1, type="OSError", message="no file")
    unreferenced = gated((cell(), TROUBLE, TROUBLE), (cell().reference, alone, alone))
    assert list(unreferenced.not_covered) == ["sample"]
    assert list(gated((cell(), raised("no file"), raised("bad shape"))).not_covered) == ["sample"]
    assert gated((cell(RATIO), WORKS, raised("no"))).decision == "block"
    worked_once = gated((cell(), TROUBLE, TROUBLE), (cell().reference, REFERENCE, alone))
    assert worked_once.decision == "block"


OLD = Stack("old", "old", packages={"jax": "1", "gone": "1", "same": "1"})
NEW = Stack(
    "new",
    "old+jax==2",
    packages={"jax": "2", "come": "1", "same": "1"},
    lock=Lock.model_construct(forced="flax needs jax<2"),
)


def between_stacks(of, change, *waivers):
    before, after = (
        CellRecord.model_construct(
            verdict="passed", stack=name, rerun=f"on {name}", matches=[name], outcome=WORKS.outcome
        )
        for name in ("old", "new")
    )
    results = [CellPair(of, before, after, change)]
    return gate_decision.decide(
        (OLD, NEW), "cpu", Compared(results, {"other": "why not"}), waivers, date(2027, 1, 1)
    )


def test_a_gate_says_what_was_upgraded():
    found = between_stacks(cell(), Change("unchanged", "works"))
    assert [(p.name, p.before, p.after) for p in found.packages] == [
        ("come", None, "1"),
        ("gone", "1", None),
        ("jax", "1", "2"),
    ]
    entries = [(entry.stack, entry.forced) for entry in (found.baseline, found.candidate)]
    assert entries == [("old", None), ("new", "flax needs jax<2")]
    assert found.changes[0].matches == ["new"]


@pytest.mark.parametrize(
    ("change", "status", "stack"),
    [
        (Change("regressed", "why"), "finding", "new"),
        (Change("inconclusive", "why", is_about_baseline=True), "missing", "old"),
    ],
)
def test_an_item_points_at_the_cell_to_run_again(change, status, stack):
    name = f"repro/{stack}/2-cpu"
    assert gate_json.decision_of(between_stacks(cell(), change)).items == (
        Item("sample", name, status, change.kind, "why", f"on {stack}", f"sample/{name}"),
        Item("other", "coverage", "skipped", "not covered", "why not"),
    )


@pytest.mark.parametrize(
    ("variant", "excuse"), [("reference", "until 2027-01-01 (known)"), ("fixed", None)]
)
def test_a_reference_is_waived_under_that_name(variant, excuse):
    waiver = Waiver(case="sample", variant=variant, reason="known", expires=date(2027, 1, 1))
    found = between_stacks(cell().reference, Change("regressed", "why"), waiver)
    assert gate_json.decision_of(found).items[0].excuse == excuse
    assert found.decision == ("approve" if excuse else "block")


FIXED, SAME = Change("fixed", "was bad"), Change("unchanged", "works")
BROKE, MOVED = Change("regressed", "is bad", is_new_failure=True), Change("regressed", "moved")


@pytest.mark.parametrize(
    ("changes", "turn"),
    [
        ([SAME, Change("still-broken", "bad")], None),
        ([SAME, FIXED], ("fixed", "was bad")),
        ([SAME, BROKE], ("broke", "is bad")),
        ([BROKE, MOVED], ("changed", "is bad")),
        ([FIXED, BROKE], ("changed", "was bad")),
    ],
)
def test_how_two_releases_differ(changes, turn):
    assert bisect_search.direction(changes) == turn


def bisected(tried, errors, ever_worked, ran="", reference="passed"):
    """Release 3 was skipped. `ran` has the releases that its run has a stack for."""
    found = bisect_json.Bisection(
        subject="c",
        package="jax",
        boundaries=[],
        tried=dict.fromkeys(tried, "works"),
        skipped={"3": "why"},
        not_tried=[],
        errors=errors,
        ever_worked=ever_worked,
    )
    stacks = {release: StackRecord(packages={"jax": release}) for release in ran}
    references = [CellRecord.model_construct(verdict=reference)]
    run = Run.model_construct(command="again", stacks=stacks, references=references)
    return bisect_json.decision_of(found, run)


def lacks(reason):
    return Item("replicheck", "evidence", "missing", "error", reason, "again")


SKIPPED = Item("c", "3", "skipped", "skipped", "3: why")
ERROR = Item("c", "3", "missing", "error", "3: why")
NEVER = lacks("c works on none of the releases")


@pytest.mark.parametrize(
    ("search", "last", "code"),
    [
        (("12", [], True), SKIPPED, 0),
        (("12", ["3"], True), ERROR, 3),
        (("1", [], True), lacks("there are no two releases to compare"), 3),
        (("12", [], False), NEVER, 3),
        # The first release's files leave these to the run.
        (("12", None, None, "12"), SKIPPED, 0),
        (("12", None, None, "123"), ERROR, 3),
        (("12", None, None, "12", "broken"), NEVER, 3),
    ],
)
def test_a_bisect_answers_only_with_evidence(search, last, code):
    decision = bisected(*search)
    assert decision.items[0] == Item("c", "1", "ok", "tried", "works")
    assert (decision.items[-1], decision.exit_code) == (last, code)


UNCLEAR, REDRAWN = Change("inconclusive", "tiny"), Change("unchanged", "works", uncompared="drawn")


@pytest.mark.parametrize(
    ("changes", "status", "reason"),
    [
        ([SAME], None, None),
        ([UNCLEAR, BROKE], None, None),
        ([SAME, REDRAWN], "skipped", "drawn"),
        ([REDRAWN, UNCLEAR], "missing", "tiny"),
    ],
)
def test_two_releases_that_may_differ_are_not_said_to_be_alike(changes, status, reason):
    doubts = list(filter(None, [bisect_search.doubt("1", "2", changes)]))
    searched = {"boundaries": [], "tried": dict.fromkeys("12", "works"), "skipped": {}}
    searched |= {"not_tried": [], "errors": [], "ever_worked": True, "doubts": doubts}
    found = bisect_json.Bisection(subject="c", package="jax", **searched)
    said = [Item("c", "1 to 2", status, "not compared", f"1 to 2: {reason}")] if status else []
    assert list(bisect_json.decision_of(found, Run.model_construct()).items[2:]) == said


@pytest.mark.parametrize(("after", "kind"), [("'+2'", "still-broken"), ("'-1'", "regressed")])
def test_a_message_without_letters_is_compared_too(after, kind):
    sides = (side(raised(message, "KeyError"), cell()) for message in ("'+1'", after))
    assert classify(*sides).kind == kind


def with_concerns(kind, concerns, block_on):
    of = cell()
    record = side(WORKS, of).record
    compared = Compared([CellPair(of, record, record, Change(kind, "why"))], concerns=concerns)
    return gate_decision.decide((OLD, NEW), "cpu", compared, (), date(2027, 1, 1), block_on)


@pytest.mark.parametrize(
    ("kind", "concerns", "block_on", "status"),
    [
        ("regressed", {}, "all", "finding"),
        ("regressed", {"sample": "x"}, "used", "finding"),
        ("regressed", {"other": "x"}, "used", "waived"),
        ("inconclusive", {"sample": "x"}, "used", "missing"),
        ("inconclusive", {}, "used", "skipped"),
        ("unchanged", {}, "used", "ok"),
    ],
)
def test_block_on_used_excuses_only_what_concerns_no_script(kind, concerns, block_on, status):
    gate = with_concerns(kind, concerns, block_on)
    item = gate_json.decision_of(gate).items[0]
    excuse = "by block-on (no script was seen to use its feature)"
    assert (item.status, gate.concerns) == (status, concerns)
    assert item.excuse == (excuse if status in ("waived", "skipped") else None)


def test_a_skipped_case_is_covered_once():
    of = cell()
    record = side(WORKS, of).record
    skipped = {"sample": "as before", "other": "identical"}
    compared = Compared([CellPair(of, record, record, Change("unchanged", "x"))], skipped=skipped)
    gate = gate_decision.decide((OLD, NEW), "cpu", compared, (), date(2027, 1, 1))
    assert (gate.decision, gate.skipped, gate.block_on) == ("approve", skipped, "all")
    assert gate_json.decision_of(gate).items[1:] == (
        Item("other", "coverage", "ok", "unchanged", "skipped: identical"),
    )
    assert decided(["unchanged"]).skipped is decided(["unchanged"]).concerns is None


def test_a_skip_does_not_cover_a_case_that_works_nowhere():
    gone = side(raised("no file"), cell())
    pair = CellPair(cell(), gone.record, gone.record, classify(gone, gone))
    compared = Compared([pair], skipped={"sample": "as before"})
    gate = gate_decision.decide((OLD, NEW), "cpu", compared, (), date(2027, 1, 1))
    assert (gate.decision, gate.skipped) == ("inconclusive", None)


def test_a_gate_shows_a_new_commit_and_the_notes_on_a_file():
    def stack(commit):
        release = GitRelease(name="Tools", version="1.0+local+x", url="u", commit=commit * 40)
        lock = Lock.model_construct(project=Project(git=(release,)))
        return Stack(commit, commit, packages={"tools": "1.0"}, lock=lock, notes=(commit,))

    gate = gate_decision.decide((stack("a"), stack("b")), "cpu", Compared(), (), date(2027, 1, 1))
    (package,) = gate.packages
    assert (package.before, package.after) == ("1.0+" + "a" * 12, "1.0+" + "b" * 12)
    assert (gate.candidate.notes, decided([]).candidate.notes) == (["b"], None)


def swept(matches, *waivers):
    words = dict.fromkeys(["id", "title", "details", "script"], "x")
    found = Finding.model_construct(**words, symptom="differs", matches=matches)
    sweep = Sweep.model_construct(suite="jax", devices=2, findings=[found], finished=True)
    of = cell()
    record = side(DOUBLED, of).record
    pairs = [CellPair(of, side(WORKS, of).record, record, Change("regressed", "why"))]
    own = Waiver(case="sample", reason="x", expires=date(2027, 1, 1))
    compared = Compared(pairs, sweeps=[sweep])
    return gate_decision.decide((OLD, NEW), "cpu", compared, [own, *waivers], date(2027, 1, 1))


def test_a_sweeps_finding_blocks_unless_the_case_that_explains_it_is_waived():
    waiver = Waiver(
        case="known", variant="repro", devices=[2], reason="x", expires=date(2027, 1, 1)
    )
    waived = swept(["other", "known"], waiver)
    assert (waived.decision, waived.unused_waivers) == ("approve", [])
    assert waived.sweeps[0].findings[0].waiver == waiver
    blocked = swept(["other"], waiver)
    assert (blocked.decision, blocked.unused_waivers) == ("block", [waiver])
    assert [item.status for item in gate_json.decision_of(blocked).items] == ["waived", "finding"]
    assert decided([]).sweeps is None


@pytest.mark.parametrize("kind", ["fixed", "still-broken"])
def test_a_behaviour_that_nothing_was_compared_in_is_missing_evidence(kind):
    gate = between_stacks(cell(), Change(kind, "why", gap="nothing was compared"))
    (change,) = gate.changes
    assert (gate.decision, change.kind) == ("inconclusive", "inconclusive")
    assert change.reason == "nothing was compared"


@pytest.mark.parametrize(
    ("frameworks", "block_on", "untried"),
    [
        ({"sample": ["jax"], "other": ["jax"]}, "all", None),
        ({"sample": ["same"], "other": ["jax", "come", "gone", "same"]}, "all", ["jax"]),
        ({"other": ["jax"]}, "all", ["jax"]),
        ({"sample": ["same"]}, "all", None),
        ({"sample": ["same"], "other": ["jax"]}, "used", None),
    ],
)
def test_cases_of_one_framework_do_not_approve_another(frameworks, block_on, untried):
    record = side(WORKS, cell()).record
    pairs = [CellPair(cell(), record, record, Change("unchanged", "works"))]
    compared = Compared(pairs, frameworks=frameworks, on_candidate_alone=untried or ())
    gate = gate_decision.decide((OLD, NEW), "cpu", compared, (), date(2027, 1, 1), block_on)
    assert (gate.untried, gate.on_candidate_alone) == (untried, untried)
    assert gate.decision == ("inconclusive" if untried else "approve")
    last = gate_json.decision_of(gate).items[-1]
    assert (last.reason == "nothing that uses jax was compared") == bool(untried)


def test_a_framework_that_does_not_import_is_said_to_be_that():
    broken = evidence("error", type="ImportError", message="no\n  libm", failed_import="jax")
    said = "jax does not import: ImportError: no libm"
    gate = gated((cell(devices=1), WORKS, WORKS), (cell(), WORKS, broken))
    assert (gate.baseline.import_error, gate.candidate.import_error) == (None, said)
    assert gate.changes[1].reason == f"on the candidate: {said}"
    assert gated((cell(), broken, WORKS)).baseline.import_error == said


RUNS = Change("inconclusive", "idle", both_only_run=True)


@pytest.mark.parametrize(
    ("changes", "has_boundary", "is_inconclusive"),
    [([RUNS], False, True), ([RUNS], True, False), ([RUNS, UNCLEAR], True, True)],
)
def test_beside_a_boundary_it_is_enough_that_a_script_runs(changes, has_boundary, is_inconclusive):
    assert bisect_search.doubt("1", "2", changes, has_boundary).is_inconclusive == is_inconclusive
    assert bisect_search.doubt("1", "2", changes).is_inconclusive


def pairs_of(name, *verdicts, fixed="passed"):
    """A case whose repro has these verdicts, before and after, on 2 and then 4 devices."""
    of = cell()
    case = dataclasses.replace(of.workload, folder=of.workload.folder.with_name(name))
    rows = [("repro", 2 << n, *both) for n, both in enumerate(verdicts)]
    return [
        CellPair(
            dataclasses.replace(of, workload=case, variant=variant, devices=devices),
            CellRecord.model_construct(verdict=before),
            CellRecord.model_construct(verdict=after, reason=f"{after} on {devices}"),
            Change("unchanged", ""),
        )
        for variant, devices, before, after in [*rows, ("fixed", 2, "broken", fixed)]
    ]


OLD_BUG, NEW_BUG = ("reproduced", "reproduced"), ("passed", "reproduced")


@pytest.fixture
def workaround(monkeypatch):
    monkeypatch.setattr(type(cell().workload), "workaround", "Do this.")


@pytest.mark.usefixtures("workaround")
def test_known_bugs_are_those_that_reproduce_and_first_what_the_scripts_meet():
    compared = [
        *pairs_of("gone", ("reproduced", "passed")),
        *pairs_of("old", OLD_BUG, NEW_BUG),
        *pairs_of("new", ("vanished", "reproduced"), ("passed", "passed"), fixed="broken"),
        *pairs_of("unclear", NEW_BUG, ("error", "reproduced")),
        *pairs_of("used", OLD_BUG),
    ]
    concerns = {"used": "it uses that", "met": "it has that"}
    bugs = known_bugs.on_the_candidate(compared, pairs_of("met", OLD_BUG), concerns, {"met"})
    assert [(b.case, b.devices, b.on_baseline, b.workaround, b.concerns) for b in bugs] == [
        ("met", [2], "unknown", "Do this.", "it has that"),
        ("used", [2], "reproduces", "Do this.", "it uses that"),
        ("new", [2], "absent", None, None),
        ("unclear", [2, 4], "unknown", "Do this.", None),
        ("old", [2, 4], "reproduces", "Do this.", None),
    ]
    assert bugs[0].title == cell().workload.spec.title
    gate = gate_decision.decide((OLD, NEW), "cpu", Compared(known_bugs=bugs), (), date.max)
    assert gate.known_bugs == bugs


@pytest.mark.usefixtures("workaround")
def test_a_bug_in_a_feature_of_the_scripts_comes_before_one_in_their_framework():
    (pair, _), general = pairs_of("feature", OLD_BUG), pairs_of("general", NEW_BUG)
    case = pair.cell.workload
    case = dataclasses.replace(case, spec=case.spec.model_copy(update={"uses": ("Adam",)}))
    pair = dataclasses.replace(pair, cell=dataclasses.replace(pair.cell, workload=case))
    concerns = dict.fromkeys(["feature", "general"], "why")
    bugs = known_bugs.on_the_candidate([*general, pair], (), concerns, ())
    assert [bug.case for bug in bugs] == ["feature", "general"]


def test_a_case_that_fails_in_another_way_on_the_candidate_alone_is_named():
    alone = [
        *pairs_of("known", OLD_BUG, ("vanished", "vanished")),
        *pairs_of("other", ("changed", "changed"), ("error", "error")),
    ]
    said = "it runs only on the candidate, and gives: changed on 2"
    assert known_bugs.unsettled(alone) == {"other": said}
