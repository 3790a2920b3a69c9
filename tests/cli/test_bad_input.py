"""Each fault in a command gets one message with the flag and the way out, before anything runs."""

import sys

import pytest


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run yolo", 'unknown case "yolo"; the nearest is "yolo_loss_concat"'),
        ("show yolo_los_concat", 'the nearest is "yolo_loss_concat"'),
        ("run --tag cor", '--tag: selects no case: unknown tag "cor"; the nearest is "core"'),
        ("list --framework tf", 'unknown framework "tf"'),
        ("list --symptom diverge", 'the nearest is "diverges"'),
        ("list --affects keras>=3", "is not one release"),
        ("list --affects kears==3.7.0", 'the nearest is "keras"'),
        ("list --tag cor", 'the nearest is "core"'),
        ("run --variant fixd", '--variant: selects no cell: unknown variant "fixd"; the nearest is "fixed"'),
        ("run --stack tf1.4", '--stack: unknown stack "tf1.4"; the nearest is "tf1.4-keras2.1.4"'),
        ("run --stack ./nothing", "no such requirements file, lock file or"),
        ("run --stack /bin/sh", "did not answer as a Python interpreter"),
        ("stacks build curent", 'the nearest is "current"'),
        ("run --base-image debian", "--base-image: is for containers; add --runtime docker"),
        ("run --runtime docker --base-image=-x", "is not the name of an image"),
        ("run --runtime docker --memory 8", '--memory: "8" is not a size'),
        (f"run --runtime docker --stack {sys.executable}", "is on this host; use --runtime local"),
        ("run --devices 0 --devices 2", "--devices: 0 is not a device count"),
        ("run --devices 0", "--devices: 0 is not a device count"),
        ("run --devices 1,two", "--devices: 'two' is not a device count"),
        ("run --devices 1,,2", "--devices: '' is not a device count"),
        ("run --devices 1000", "from 1 to 64"),
        ("run --cases nowhere", "--cases: nowhere is not a folder"),
        ("run --cases cases/sample", "is one case; name the folder that holds it"),
        ("run --cases .", "no folder in it has a case.toml"),
        ("run --out cases/sample/case.toml", "--out: cannot write to"),
    ],
)  # fmt: skip
def test_command_line(refusal, command, message):
    assert message in refusal(*command.split())


def test_an_earlier_run_is_not_overwritten(project, refusal):
    (project.folder / "run.json").write_text("precious")
    assert "already has run.json" in refusal("run", "--cases", "cases", "--out", ".")
    assert (project.folder / "run.json").read_text() == "precious"
