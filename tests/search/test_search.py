"""`search`, on text as people paste it."""

import csv
import textwrap
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replicheck.catalog.catalog import Catalog
from replicheck.catalog.patterns import GAP, literal_texts
from replicheck.search.query import MAX_BYTES
from replicheck.search.ranking import search
from samples import HEADER

CASES = Catalog().cases()
YOLO = """\
Traceback (most recent call last):
  File "C:\\work\\train.py", line 190, in <module>
    model = multi_gpu_model(model, gpus=3)
ValueError: Can't concatenate scalars (use tf.stack instead) for 'my_loss_7/concat' \
(op: 'ConcatV2') with input shapes: [], [], [].
"""
FEEDER = """\
Exception in thread background:
  File "/srv/tacotron/feeder.py", line 169, in _enqueue_next_train_group
tensorflow.python.framework.errors_impl.CancelledError: Enqueue operation was cancelled
"""
LOOPS = (
    "ValueError: Cannot use 'tower_3/decoder/while/MatMul' as input to 'tower_0/while/Reshape_9' "
    "because they are in different while loops. See info log for more details."
)


def found(text):
    return [hit.case.name for hit in search(text, CASES).hits]


@pytest.mark.parametrize(
    ("text", "case"),
    [
        (YOLO, "yolo_loss_concat"),
        (LOOPS, "wavenet_while_loop"),
        (
            "ValueError: Variable tower_2/mean_loss/ExponentialMovingAverage/ does not exist, or "
            "was not created with tf.get_variable(). Did you mean to set reuse=None in VarScope?",
            "bidaf_ema_scope",
        ),
        (
            "InvalidArgumentError: Incompatible shapes: [64,256] vs. [128,256]\n"
            "[[Node: replica_1/model_4/gru_2/while/add = Add[T=DT_FLOAT]]]",
            "seq2seq_initial_state",
        ),
        (
            "Incompatible shapes at component 2: expected [8,7,17,768] but got [1,56,17,768].",
            "xmcgan_batch_dims",
        ),
    ],
)
@pytest.mark.parametrize(
    "pasted",
    [
        lambda text: text,
        lambda text: " ".join(text.split()),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\\n"),
        lambda text: textwrap.fill(text, 40),
        lambda text: " ".join(f"\x1b[0;31m{word}\x1b[0m" for word in text.split()),
        lambda text: text.replace("'", "\u2019"),
        lambda text: text.replace("'", "&#39;"),
        lambda text: "Epoch 1/9 - loss: 0.53\n" * 5000 + text + "\nsrun: error: task 0 exited",
    ],
    ids=["plain", "joined", "crlf", "json", "wrapped", "colour", "curly", "html", "log"],
)
def test_an_error_is_found_with_other_names_and_shapes(text, case, pasted):
    assert found(pasted(text))[0] == case


@pytest.mark.parametrize(
    "text",
    [
        "ModuleNotFoundError: No module named 'tensorflow'",
        "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB (GPU 0; 15 GiB total)",
        "ZeroDivisionError: integer modulo by zero",
        "asyncio.exceptions.CancelledError",
        'File "a.py", line 3\nInvalidArgumentError: Incompatible shapes: [32,10] vs. [32,7]',
        "ValueError: the loss doubles with two gpus",  # an error is never matched by its words
        "how do I install cuda on ubuntu",
        "gpu",
    ],
)
def test_unrelated_text_matches_nothing(text):
    answer = search(text, CASES)
    assert (answer.hits, answer.red_herrings) == ([], [])


def test_plain_words_find_the_silent_bugs():
    hits = search("loss doubles with two gpus", CASES).hits
    assert "scalar_loss_unscaled" in [hit.case.name for hit in hits[:2]]
    assert all(any(e.diverges for e in hit.case.spec.expect) for hit in hits)


@pytest.mark.parametrize(
    ("text", "cases"),
    [
        ("dropout", {"dropout_masks_repeat", "dropout_seed_aggregation"}),
        ("hang", {"callback_error_hang", "last_batch_one_process", "wavenet_while_loop"}),
        ("dropout masks are identical on both gpus", {"dropout_masks_repeat"}),
        ("weights become NaN with mixed precision on 2 gpus", {"loss_scale_misses_overflow"}),
        ("gradients are 4x too large in shard_map", {"shard_map_gradient_sum"}),
        ("kv cache update is lost when sharded", {"sharded_update_dropped"}),
        ("lstm multi_gpu_model shape mismatch", {"seq2seq_initial_state", "simplernn_state_rows"}),
    ],
)
def test_plain_words_only_look_like_a_case(text, cases):
    hits = search(text, CASES).hits
    assert {hit.case.name for hit in hits} == cases
    assert all(hit.why.startswith("looks like") for hit in hits)


@pytest.mark.parametrize(
    "text",
    [
        "my batch has a bad shape under a strategy",  # words of many cases, the subject of none
        "matmul of sharded arrays is wrong under jit",
        "mixed precision is slow on two gpus",  # a subject, without its symptom
        "pytorch loss doubles with two gpus",  # another framework
        "dropout hangs on two gpus",  # another symptom
        "adam fails under MirroredStrategy",  # a guard has no failure
    ],
)
def test_words_that_lack_what_a_case_needs_are_no_match(text):
    assert found(text) == []


@pytest.mark.medium
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_case_is_found_by_its_title(case):
    assert case.name in found(case.spec.title)


def test_a_private_case_is_found_by_its_words_with_or_without_needs(project):
    def exit_code(needs, query):
        toml = f'{HEADER}[search]\nwords = "ledger, totals drift, audit"\n{needs}'
        project.case("books", toml, repro="", fixed="")
        return project.command("search", query, "--cases", "cases").code

    assert exit_code("", "audit totals drift") == 0
    assert exit_code('needs = ["ledger, journal"]', "audit totals drift") == 1
    assert exit_code('needs = ["ledger, journal"]', "journal totals drift") == 0


def test_a_red_herring_is_named_and_does_not_hide_the_real_error(project):
    alone = project.command("search", typed=FEEDER)
    assert alone.stdout.startswith("red herring: CancelledError")
    assert "1. " not in alone.stdout
    both = project.command("search", typed=LOOPS + "\n" + FEEDER).stdout
    assert "red herring" in both
    assert "1. wavenet_while_loop" in both


def test_text_comes_as_words_a_file_or_standard_input_and_nothing_is_built(project):
    project.env["REPLICHECK_CACHE"] = str(project.folder / "cache")
    (project.folder / "log.txt").write_text(YOLO, encoding="utf-16")
    first, *others = (
        project.command("search", YOLO),
        project.command("search", "-" * 40 + YOLO),
        project.command("search", "log.txt"),
        project.command("search", "-", typed=YOLO),
    )
    assert first.code == 0
    assert all(part in first.stdout for part in ("1. yolo_loss_concat", "cause: ", "fix: "))
    assert [other.stdout for other in others] == [first.stdout] * 3
    assert not (project.folder / "cache").exists()


def test_no_match_exits_1_and_bad_input_2(project):
    none = project.command("search", "KeyError: 'val_acc'")
    assert (none.code, none.stdout[:8]) == (1, "no match")
    assert project.command("search", typed=" \n").code == 2
    with (project.folder / "huge.log").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    huge = project.command("search", "huge.log")
    assert (huge.code, "16 MiB" in huge.stderr) == (2, True)


def test_a_private_case_is_found_by_its_pattern_alone(project):
    raises = r"{ type = 'ValueError', match = 'shard \d+ of ledger\/7 was left without its twin' }"
    toml = f'{HEADER}[[expect]]\nvariant = "repro"\nraises = {raises}'
    project.case("ledger", toml, repro="", fixed="")
    text = "ValueError: shard 12 of accounts/3 was left without its twin"
    result = project.command("search", text, "--cases", "cases")
    assert "1. ledger" in result.stdout
    assert "replicheck show ledger --cases cases" in result.stdout


@pytest.mark.parametrize(
    ("pattern", "forms"),
    [
        (r"^a\.b \d+ c$", [f"a.b {GAP}{GAP} c"]),
        ("x(one|two)y", ["xoney", "xtwoy"]),
        ("colou?r", [f"colo{GAP}r"]),
        ("(?i)a[|)]b|c", [f"a{GAP}b", "c"]),
    ],
)
def test_what_a_pattern_spells_out(pattern, forms):
    assert literal_texts(pattern) == forms


@given(st.text(max_size=200))
def test_noise_around_an_error_never_hides_it(noise):
    assert "yolo_loss_concat" in found(f"{noise}\n{YOLO}\n{noise}")


def test_each_public_report_is_listed_once_and_labelled_with_real_cases():
    with Path(__file__).with_name("search_reports.csv").open() as file:
        reports = list(csv.DictReader(file))
    assert len({report["url"] for report in reports}) == len(reports)
    labels = {name for report in reports for name in report["right_cases_model_labelled"].split()}
    assert labels - {case.name for case in CASES} == {"none"}
