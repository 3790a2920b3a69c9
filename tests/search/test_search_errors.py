"""When `search` says "the same error", on real logs, and in logs of any size or shape.

search_logs/ holds what the frameworks printed, as CASE.VARIANT.STACK.txt, without the folders and
the harness's own lines. The `unsplit_weight` logs are of no case: there a ModelParallel layout
splits an attention kernel along an axis of size 1.
"""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replicheck.catalog.case import load_case
from replicheck.catalog.catalog import Catalog
from replicheck.search.paste import Paste
from replicheck.search.ranking import search
from replicheck.support.errors import BadInput
from samples import HEADER

CASES = Catalog().cases()
LOGS = {path.stem: path.read_text() for path in Path(__file__).with_name("search_logs").iterdir()}
WEIGHT_LOGS = sorted(name for name in LOGS if name.startswith("unsplit_weight"))
CASE_LOGS = sorted(LOGS.keys() - set(WEIGHT_LOGS))
# Another cause would print the same log.
SILENT_ON_THE_CAUSE = {
    "gradient_accumulation_cond.repro.current",
    "simplernn_state_rows.repro.tf1.4-keras2.1.4",
    "xmcgan_batch_dims.repro.current",
    "yolo_loss_concat.body_only.tf1.8-keras2.2.0",
}
SAME, LIKE = "the same error", "looks like"
PROGRESS = "17/900 - 12ms/step - loss: 0.5312\n"
LEDGER = "ValueError: shard 12 of the ledger was left without its twin"
LEDGER_HINT = '[[search.errors]]\ntext = "of the ledger was left without"\n'


def answers(text):
    return {
        hit.case.name: re.match(f"{SAME}|{LIKE}", hit.why)[0] for hit in search(text, CASES).hits
    }


def last_line(name):
    return LOGS[name].splitlines()[-1]


def search_private(project, toml, text):
    project.case("ledger", HEADER + toml, repro="", fixed="")
    return project.command("search", "--cases", "cases", typed=text)


@pytest.mark.parametrize("name", CASE_LOGS)
def test_a_real_log_names_its_own_case_alone(name):
    expected = LIKE if name in SILENT_ON_THE_CAUSE else SAME
    assert answers(LOGS[name]) == {name.split(".")[0]: expected}


@pytest.mark.parametrize("name", WEIGHT_LOGS)
def test_a_weight_that_cannot_be_split_is_not_an_uneven_batch(name):
    assert "One of device_put args" in last_line(name)
    assert answers(LOGS[name]) == answers(last_line(name)) == {}


@pytest.mark.parametrize("stack", ["current", "jax0.5-keras3.10"])
def test_an_uneven_batch_is_known_by_its_message_alone(stack):
    message = last_line(f"uneven_last_batch_jax.repro.{stack}")
    assert answers(message) == {"uneven_last_batch_jax": SAME}


def test_a_weight_split_over_the_batch_axis_only_looks_like_an_uneven_batch():
    log = LOGS["unsplit_weight.axis0.jax0.5.0"].replace("Spec('model'", "Spec('batch'")
    (hit,) = search(log, CASES).hits
    assert hit.why.startswith(LIKE)
    assert hit.why.endswith("does not show that the array is a batch of inputs, and not a weight")


@pytest.mark.parametrize(
    ("text", "case"),
    [
        ("Can't concatenate scalars (use tf.stack instead) for 'mean/concat'", "yolo_loss_concat"),
        ("Incompatible shapes: [16,128] vs. [32,128]", "seq2seq_initial_state"),
        (
            "Incompatible shapes: [8,64] vs. [16,64] [[Node: replica_0/model_3/gru/while/mul",
            "seq2seq_initial_state",
        ),
        (
            "required broadcastable shapes [[{{node replica_0/model_1/decoder/while/add_2}}]]",
            "seq2seq_initial_state",
        ),
        (
            "`merge_call` called while defining a new graph or a tf.function.",
            "gradient_accumulation_cond",
        ),
        (
            "Cannot use 'encoder/while/add' as input to 'decoder/while/mul' because they are in "
            "different while loops.",
            "wavenet_while_loop",
        ),
        (
            "Cannot use 'net/while/add' as input to 'net/while_1/mul' because they are in "
            "different while loops.",
            "wavenet_while_loop",
        ),
        (
            "<tf.Tensor 'while/add:0' shape=()> is out of scope and cannot be used here",
            "cached_tensor_replicas",
        ),
        (
            "AddN must have the same size and shape.  Input 0: [3,2] != input 1: [5,2]",
            "uneven_first_batch",
        ),
        (
            "creating distributed tf.Variable with aggregation=MEAN and a non-floating dtype",
            "dropout_seed_aggregation",
        ),
        (
            "Attempt to convert a value (PerReplica:{ 0: 1, 1: 2 }) with an unsupported type",
            "multi_worker_fit",
        ),
    ],
)
def test_a_text_that_other_causes_share_only_looks_like_the_case(text, case):
    assert answers(text) == {case: LIKE}


@pytest.mark.parametrize(
    "text",
    [
        "ValueError: Variable dense/kernel does not exist, or was not created with tf.get_variable",
        "AddN must have the same size and shape.  Input 0: [3,2] != input 1: [3,7]",
        "Binary op compare with different element types: f32[] and bf16[].",
        "argument to vjp function: got float32[3], but expected float32[4]",
        "INVALID_ARGUMENT: You must feed a value for placeholder tensor 'x' with dtype int32",
        'File "gan.py", line 9, in step\n'
        "RuntimeError: `merge_call` called while defining a new graph or a tf.function.",
    ],
)
def test_a_shared_text_that_points_to_another_cause_is_no_match(text):
    assert answers(text) == {}


def test_a_pattern_alone_never_confirms_the_cause(project):
    toml = '[[expect]]\nvariant = "repro"\nraises = { type = "E", match = "without its twin" }'
    assert f"match: {LIKE}" in search_private(project, toml, LEDGER).stdout


def test_a_hint_with_no_condition_is_the_same_error(project):
    assert f"match: {SAME}" in search_private(project, LEDGER_HINT, LEDGER).stdout


def test_context_far_from_the_error_only_looks_like_the_case(project):
    toml = LEDGER_HINT + 'context = "double entry"'
    near = search_private(project, toml, f"double entry\n{LEDGER}")
    far = search_private(project, toml, f"double entry\n{PROGRESS * 2000}{LEDGER}")
    assert (f"match: {SAME}" in near.stdout, f"match: {LIKE}" in far.stdout) == (True, True)
    assert search_private(project, toml, PROGRESS * 2000 + LEDGER).code == 1


@pytest.mark.parametrize("before", [0, 1, 150, 299, 300])
def test_one_error_is_found_among_near_misses(before):
    near_miss = PROGRESS + last_line("unsplit_weight.axis0.jax0.12.1") + "\n"
    error = last_line("uneven_last_batch_jax.repro.current") + "\n"
    log = near_miss * before + error + near_miss * (300 - before)
    assert answers(log) == {"uneven_last_batch_jax": SAME}


@given(st.integers(7000, 8100), st.sampled_from("x0"))
def test_an_error_is_found_wherever_it_lies(offset, filler):
    error = last_line("uneven_last_batch_jax.repro.current")
    log = f"{filler * offset} {error} {filler * 20000}"
    assert answers(log) == {"uneven_last_batch_jax": SAME}


@given(st.lists(st.sampled_from(["ab", "cd", "ef", "x" * 150, "x" * 399]), max_size=14))
def test_phrases_are_found_in_order_and_close_together(pieces):
    text = "".join(pieces)
    expected = re.search("ab(?>.{0,400}?cd)(?>.{0,400}?ef)", text)
    assert bool(Paste(text).blocks_with(["ab", "cd", "ef"])) == bool(expected)


@pytest.mark.medium
def test_a_pattern_that_never_ends_is_stopped_and_named(project):
    result = search_private(project, LEDGER_HINT + r"context = '(\w+ ?)+!'", LEDGER)
    assert "ledger: a pattern in its case.toml is too slow" in result.stdout
    assert result.code == 1


@pytest.mark.parametrize(
    "odd",
    ["&#" + "9" * 5000, "&#" + "9" * 5000 + ";", "&#x" + "f" * 5000 + ";", "&#9999999;&#xd800;"],
    ids=["unclosed", "decimal", "hexadecimal", "no character"],
)
def test_an_html_entity_of_no_character_is_only_text(project, odd):
    alone = project.command("search", odd)
    assert (alone.code, alone.stdout[:8]) == (1, "no match")
    log = LOGS["vmap_shard_map_psum.repro.jax0.8.1"]
    assert answers(odd + log) == {"vmap_shard_map_psum": SAME}


@pytest.mark.parametrize(
    ("pattern", "problem"),
    [
        ("a{99999999999}", "is not a regular expression: the repetition number is too large"),
        ("a{" + "9" * 5000 + "}", "is not a regular expression"),
        ("(?a)(?u)ab", "is not a regular expression"),
        ("(" * 2000 + "ab" + ")" * 2000, "has too many groups inside one another"),
    ],
    ids=["overflow", "digits", "flags", "depth"],
)
@pytest.mark.parametrize(
    ("table", "field"),
    [
        (LEDGER_HINT + "context = 'PATTERN'", "search.errors[0].context"),
        (LEDGER_HINT + "only_if = 'so'\nshown_by = 'PATTERN'", "search.errors[0].shown_by"),
        ("raises = { type = 'E', match = 'PATTERN' }", "expect[0].raises.match"),
        ("crashes = { signal = 'SIGABRT', match = 'PATTERN' }", "expect[0].crashes.match"),
    ],
    ids=["context", "shown_by", "raises", "crashes"],
)
def test_a_pattern_that_cannot_be_compiled_is_refused(tmp_path, table, field, pattern, problem):
    if field.startswith("expect"):
        table = f"[[expect]]\nvariant = 'repro'\n{table}"
    (tmp_path / "case.toml").write_text(HEADER + table.replace("PATTERN", pattern))
    with pytest.raises(BadInput, match=f"{re.escape(field)}: .*{problem}"):
        load_case(tmp_path)


def test_shown_by_needs_its_words(project):
    result = search_private(project, LEDGER_HINT + "shown_by = 'twin'", LEDGER)
    assert (result.code, "search.errors[0].only_if: is missing" in result.stderr) == (2, True)
