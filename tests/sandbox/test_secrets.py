"""A secret reaches the script, and nothing that replicheck stores or prints."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replicheck.support import secrets
from samples import GUARD, RIGHT, SUMMED


@pytest.fixture(autouse=True)
def no_secrets_yet(monkeypatch):
    monkeypatch.setattr(secrets, "_forms", set())


LEAKS = """
import os, sys, urllib.parse
known = [os.environ["PASSED_ON"], os.environ["API_KEY"], *sys.argv[1:]]
assert sum("s3cr" in text for text in known) == 5
print(known, urllib.parse.quote(known[0]))
if jax.device_count() > 1:
    raise RuntimeError(f"401 for {known}")
"""
VARIABLES = ["--env", "PASSED_ON", "--env", "API_KEY=s3cr-given"]
ARGUMENTS = ["--token=s3cr-joined", "--db_password", "s3cr-apart", "wandb.api_key=s3cr-hydra"]


def assert_no_secret(result):
    assert "s3cr" not in result.stdout + result.stderr
    files = [path for path in result.out.rglob("*") if path.is_file()]
    assert [path.name for path in files if b"s3cr" in path.read_bytes()] == []
    assert any(b"***" in path.read_bytes() for path in files)


@pytest.mark.stacks
@pytest.mark.parametrize(
    "command", ["check", "gate", pytest.param("bisect", marks=pytest.mark.slow)]
)
def test_no_log_record_page_annotation_or_rerun_line_has_one(project, command):
    (project.folder / "job.py").write_text(SUMMED + LEAKS)
    project.case("sample", GUARD, fixed=RIGHT)
    project.env |= {"PASSED_ON": "s3cr/it's\\passed", "GITHUB_ACTIONS": "true"}
    words = {
        "check": ["job.py", "--stack", "jax", *VARIABLES, "--", *ARGUMENTS],
        "gate": ["jax", "jax", *VARIABLES, "--script", " ".join(["job.py", *ARGUMENTS])],
        "bisect": ["job.py", "--stack", "jax", "--package", "jax", "--from", "0.12.0", "--to", "0.12.1", *VARIABLES, "--", *ARGUMENTS],
    }[command]  # fmt: skip
    result = project.stored(command, "--devices", "2", "--cases", "cases", *words)
    assert "RuntimeError: 401 for" in (result.out / "run.json").read_text(), result.stdout
    assert_no_secret(result)
    assert "--env PASSED_ON --env API_KEY --" in result.record["cells"][0]["rerun"]


@pytest.mark.stacks
def test_nor_does_a_run_of_cases_and_it_can_be_resumed(project):
    project.case("sample", GUARD, fixed=f"import os\nprint(os.environ['HF_TOKEN']){RIGHT}")
    flags = ["--devices", "2", "--env", "HF_TOKEN=s3cr-given"]
    result = project.run(*flags)
    assert result.code == 0
    assert_no_secret(result)
    assert project.command("run", "--resume", "--out", result.out, *flags).code == 0


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("--token abc", "--token ***"),
        ("--hf-token=abc --lr 3", "--hf-token=*** --lr 3"),
        ("--use-auth-token --lr 3", "--use-auth-token --lr 3"),
        ("+logger.apiKey=abc", "+logger.apiKey=***"),
        ("--set=logger.password=abc", "--set=logger.password=***"),
        ("--db postgres://me:abc@host/x", "--db postgres://me:***@host/x"),
        ("https://host/x?a=1&access_token=abc", "https://host/x?a=1&access_token=***"),
        ("--env=PGPASSWORD=abc --env A=b", "--env=PGPASSWORD --env A=b"),
        ("--env AWS_SECRET_ACCESS_KEY=abc", "--env AWS_SECRET_ACCESS_KEY"),
        ("--num_key_value_heads=2", "--num_key_value_heads=2"),
        *(
            (same, same)
            for same in ("--key_dim 64", "--max_tokens=9", "--tokenizer bert", "--token_file t")
        ),
    ],
)
def test_a_command_line(given, shown):
    assert " ".join(secrets.hide_in_command(given.split())) == shown


@given(st.lists(st.integers(0, 40), max_size=6))
def test_a_log_hides_one_wherever_the_output_is_cut(cuts):
    secrets.note("s3cret-value")
    output, log = b"a s3cret-value and s3cret-values3cret-value s3", secrets.StreamFilter()
    edges = [0, *sorted(cuts), len(output)]
    pieces = (log.pass_on(output[start:end]) for start, end in itertools.pairwise(edges))
    assert b"".join(pieces) + log.rest() == b"a *** and ****** s3"
