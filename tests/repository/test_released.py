"""What each release wrote still opens, and what it offered is still offered: see released/."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import tomllib
from xml.etree import ElementTree

import jsonschema
import pytest

from replicheck.catalog.case_file import CaseFile
from replicheck.catalog.settings import find_project
from replicheck.catalog.stack_folder import StackFile
from replicheck.catalog.waivers import QuarantineFile, WaiverFile
from replicheck.model.lock import Lock, read_lock
from replicheck.model.outcome import Outcome
from replicheck.model.stack import host_platform
from replicheck.provision.archive import Archive, locked_files
from replicheck.provision.containers import archived_bases
from replicheck.provision.containers.archived_bases import ArchivedBase
from replicheck.record.bisect_json import Bisection
from replicheck.record.check_json import Check
from replicheck.record.gate_json import Gate
from replicheck.record.run_json import Run
from replicheck.record.sweep_json import Sweep
from samples import ROOT

RELEASED = ROOT / "tests/released"
STORED = RELEASED / "project"
SECOND = RELEASED / "c6cee7d"
INTERFACES = {
    commit: json.loads((folder / "interface.json").read_text())
    for commit, folder in (("1b73e67", RELEASED), ("c6cee7d", SECOND))
}
UPGRADES = ["gate-blocks", "gate-moved", "gate-approves", "bisect"]

stacks = pytest.mark.stacks
on_linux_64 = pytest.mark.skipif(host_platform() != "linux-64", reason="`team` has no lock here")


@pytest.fixture
def released(project):
    return copied(STORED, project)


@pytest.fixture
def second(project):
    return copied(SECOND / "project", project)


def copied(stored, project):
    """A copy of a stored project, whose records name the copy's folder."""
    shutil.copytree(stored, project.folder, dirs_exist_ok=True)
    for path in (project.folder / "runs").rglob("*"):
        if path.is_file() and b"@PROJECT@" in (text := path.read_bytes()):
            path.write_bytes(text.replace(b"@PROJECT@", bytes(project.folder)))
    return project


def read(path):
    return (tomllib.loads if path.suffix == ".toml" else json.loads)(path.read_text())


def verdicts(record):
    return {cell["id"]: cell["verdict"] for cell in record["cells"]}


def lost(before, now, place=""):
    """The places in `before` that `now` lacks or holds another value in. It may hold more keys."""
    if isinstance(before, dict) and isinstance(now, dict):
        missing = [f"{place}/{key}" for key in before if key not in now]
        pairs = [(key, before[key], now[key]) for key in before if key in now]
    elif isinstance(before, list) and isinstance(now, list | tuple) and len(before) == len(now):
        missing, pairs = [], zip(range(len(now)), before, now, strict=True)
    else:
        return [] if before == now else [f"{place}: {before!r} is now {now!r}"]
    return missing + [p for key, old, new in pairs for p in lost(old, new, f"{place}/{key}")]


@pytest.fixture(scope="module")
def offered():
    listed = runpy.run_path(str(RELEASED / "interface.py"))["interface"](ROOT)
    return json.loads(json.dumps(listed))


def each_of(part):
    """Each name in that part of each release's interface, with what it then took."""
    return [
        pytest.param(name, before, id=f"{commit}-{name}")
        for commit, interface in INTERFACES.items()
        for name, before in interface[part].items()
    ]


def assert_takes_as_much(name, before, now):
    assert now["takes_value"] == before["takes_value"], name
    assert now["default"] == before["default"], name
    assert before["required"] or not now["required"], name
    assert now["repeatable"] or not before["repeatable"], name
    if now["choices"]:
        assert before["choices"] and set(before["choices"]) <= set(now["choices"]), name
    if now.get("min") is not None:
        assert before["min"] is not None and now["min"] <= before["min"], name
    if now.get("max") is not None:
        assert before["max"] is not None and now["max"] >= before["max"], name


def assert_has_flags(before, now):
    assert before.keys() - now.keys() == set()
    assert [flag for flag in now.keys() - before.keys() if now[flag]["required"]] == []
    for flag in before:
        assert_takes_as_much(flag, before[flag], now[flag])


@pytest.mark.parametrize(("command", "before"), each_of("commands"))
def test_a_command_takes_what_it_took(offered, command, before):
    now = offered["commands"][command]
    assert_has_flags(before["flags"], now["flags"])
    for i, argument in enumerate(before["arguments"]):
        assert_takes_as_much(f"argument {i}", argument, now["arguments"][i])
    assert not any(added["required"] for added in now["arguments"][len(before["arguments"]) :])


@pytest.mark.parametrize("commit", INTERFACES)
def test_the_plugin_takes_what_it_took(offered, commit):
    assert_has_flags(INTERFACES[commit]["plugin"], offered["plugin"])


@pytest.mark.parametrize("commit", INTERFACES)
def test_the_variables_are_still_read(offered, commit):
    assert set(INTERFACES[commit]["variables"]) <= set(offered["variables"])


def test_the_action_takes_and_gives_what_it_did(offered):
    before, now = INTERFACES["c6cee7d"]["action"], offered["action"]
    assert_has_flags(before["inputs"], now["inputs"])
    assert set(before["outputs"]) <= set(now["outputs"])


def test_the_settings_take_what_they_took(offered):
    assert_has_flags(INTERFACES["c6cee7d"]["settings"], offered["settings"])


def test_the_stored_settings_have_every_key_and_each_survives_reading():
    table = read(SECOND / "project/pyproject.toml")["tool"]["replicheck"]
    assert table.keys() == INTERFACES["c6cee7d"]["settings"].keys()
    assert lost(table, find_project(SECOND / "project").settings.model_dump(by_alias=True)) == []


@pytest.mark.parametrize(("function", "before"), each_of("probe"))
def test_a_probe_function_takes_what_it_took(offered, function, before):
    now = offered["probe"][function]
    assert [(p["name"], p["kind"]) for p in now[: len(before)]] == [
        (p["name"], p["kind"]) for p in before
    ]
    assert sum(p["required"] for p in now) <= sum(p["required"] for p in before)


@pytest.mark.parametrize(("name", "before"), each_of("ci"))
def test_an_entry_point_takes_what_it_took(offered, name, before):
    now = offered["ci"][name]
    assert now["executable"]
    assert set(before["variables"]) <= set(now["variables"])
    assert now.get("usage", "").startswith(before.get("usage", ""))
    assert_has_flags(before.get("flags", {}), now.get("flags", {}))


@pytest.mark.parametrize(
    ("pattern", "model"),
    [
        ("run.json", Run),
        ("outcome.json", Outcome),
        ("check.json", Check),
        ("gate.json", Gate),
        ("sweep.json", Sweep),
        ("bases/*.json", ArchivedBase),
        ("*.lock.json", Lock),
        ("case.toml", CaseFile),
        ("stack.toml", StackFile),
        ("waivers.toml", WaiverFile),
        ("quarantine.toml", QuarantineFile),
    ],
)
def test_every_stored_field_survives_reading(pattern, model):
    files = list(RELEASED.rglob(pattern))
    assert files
    for path in files:
        if path.suffix == ".toml":
            kept = model.model_validate(read(path)).model_dump(by_alias=True)
        else:
            kept = model.model_validate_json(path.read_bytes()).model_dump(
                mode="json", by_alias=True
            )
        assert lost(read(path), kept) == [], path


@pytest.mark.parametrize("name", UPGRADES)
def test_every_field_of_a_decision_is_still_in_its_format(name):
    """These files leave out what is null, so no field is required here and no other is allowed."""
    file, model = ("bisect.json", Bisection) if name == "bisect" else ("gate.json", Gate)
    schema = model.model_json_schema(mode="serialization")
    for table in (schema, *schema["$defs"].values()):
        if "properties" in table:
            table |= {"required": [], "additionalProperties": False}
    jsonschema.validate(read(STORED / "runs" / name / file), schema)


@pytest.mark.medium
@pytest.mark.parametrize(
    ("name", "codes"),
    [
        *[("finished", [1]), ("unfinished", [3]), ("shards", [0]), ("check", [1])],
        *zip(UPGRADES, [[1], [1], [0], [0]], strict=True),
    ],
)
def test_a_run_is_reported_in_every_format(released, name, codes):
    folder = released.folder / "runs" / name
    cells = [cell for path in folder.rglob("run.json") for cell in read(path)["cells"]]
    reports = {
        kind: released.command("report", folder, "--format", kind)
        for kind in ("markdown", "html", "junit")
    }
    assert {report.code for report in reports.values()} <= set(codes)
    assert reports["markdown"].stdout.startswith("# ")
    assert all(cell["case"] in reports["html"].stdout for cell in cells)
    tests = ElementTree.fromstring(reports["junit"].stdout).findall(".//testcase")
    assert {test.get("classname") for test in tests} >= {cell["case"] for cell in cells}
    assert name in UPGRADES or len(tests) >= len(cells)  # a comparison has one for each pair


def test_the_finding_fails_and_the_quarantined_cell_does_not(released):
    junit = released.command("report", "runs/finished", "--format", "junit").stdout

    def marks(tree):
        tests = tree.iter("testcase")
        return {(t.get("classname"), t.get("name")): [mark.tag for mark in t] for t in tests}

    now = marks(ElementTree.fromstring(junit))
    assert now == marks(ElementTree.parse(STORED / "runs/finished/junit.xml"))
    assert [case for (case, _), tags in now.items() if "failure" in tags] == ["lookup"]


def test_a_run_is_compared_with_an_earlier_one(released):
    result = released.command("report", "runs/finished", "--since", "runs/shards")
    assert result.code == 1
    assert "lookup/fixed" in result.stdout


def test_a_missing_shard_is_noticed(released):
    result = released.command("report", "runs/shards/1")
    assert result.code == 2
    assert "2/2" in result.stderr


def test_the_private_cases_are_listed_shown_and_found(released):
    listing = released.command("list", "--cases", "cases")
    assert listing.code == 0
    assert all(folder.name in listing.stdout for folder in (STORED / "cases").iterdir())
    assert "+train(jax.lax.pmean)" in released.command("show", "summed", "--cases", "cases").stdout
    paste = "replica 1: the gradient is 4 times too large"
    assert "summed" in released.command("search", paste, "--cases", "cases").stdout


@on_linux_64
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_the_private_locks_are_not_stale(released, kind):
    released.env |= {"REPLICHECK_CACHE": str(released.folder / "cache"), "COLUMNS": "200"}
    listing = released.command("stacks", "list", "--device-kind", kind, "--cases", "cases")
    assert re.search(r"team +ours .* not built", listing.stdout)
    assert f"Cache: {released.folder / 'cache'}" in listing.stdout


@stacks
@on_linux_64
def test_the_unfinished_run_is_resumed_on_its_private_stack(released):
    folder = released.folder / "runs/unfinished"
    before = read(folder / "run.json")
    judged = [cell for cell in before["cells"] if cell["verdict"] != "error"]
    assert 0 < len(judged) < len(before["cells"])
    result = released.command("run", "--resume", "--out", folder)
    assert result.code == 0, result.stdout + result.stderr
    after = read(folder / "run.json")
    assert after["finished"] and after["started"] == before["started"]
    assert verdicts(after) == dict.fromkeys(verdicts(before), "passed") | {
        "summed/repro/team/2-cpu": "reproduced"
    }
    assert lost({c["id"]: c for c in judged}, {c["id"]: c for c in after["cells"]}) == []


def test_the_unfinished_run_is_not_resumed_with_an_edited_case(released):
    (released.cases / "summed/layers/linear.py").write_text("def loss(w, x):\n    return 0.0\n")
    result = released.command("run", "--resume", "--out", "runs/unfinished")
    assert result.code == 2
    assert "summed has changed" in result.stderr


@stacks
def test_the_failed_cells_run_again_under_the_quarantine(released):
    result = released.stored("run", "--failed", "runs/finished", "--quarantine", "quarantine.toml")
    assert result.code == 1
    assert {c["case"]: (c["verdict"], c.get("quarantine")) for c in result.record["cells"]} == {
        "lookup": ("broken", None),
        "flaky_lookup": ("broken", {"reason": "Fails on runner 3", "expires": "2999-01-01"}),
    }


def again(released, name):
    """Runs the command that made a stored run, into a new folder."""
    record = read(released.folder / "runs" / name / "run.json")
    _, command, *arguments = shlex.split(record["command"])
    assert arguments[-2] == "--out"
    return released.stored(command, *arguments[:-2])


@stacks
@pytest.mark.parametrize(
    ("name", "code"),
    [
        pytest.param("finished", 1, marks=pytest.mark.slow),
        ("shards/1", 0),
        ("check", 1),
    ],
)
def test_the_same_command_gives_the_same_verdicts(released, name, code):
    def by_cell(record):
        return {(c["case"], c["variant"], c["devices"]): c["verdict"] for c in record["cells"]}

    result = again(released, name)
    assert result.code == code, result.stdout
    assert by_cell(result.record) == by_cell(read(STORED / "runs" / name / "run.json"))


@stacks
@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("gate-blocks", 1),
        pytest.param("gate-approves", 0, marks=pytest.mark.slow),
        pytest.param("gate-moved", 1, marks=pytest.mark.slow),
    ],
)
def test_the_same_gate_decides_and_waives_the_same(released, name, code):
    def decided(gate):
        changes = {
            (c["case"], c["variant"], c["devices"]): (c["class"], c.get("waiver"))
            for c in gate["changes"]
        }
        return gate["decision"], changes, gate["expired_waivers"], gate["unused_waivers"]

    result = again(released, name)
    assert result.code == code, result.stdout
    before = read(STORED / "runs" / name / "gate.json")
    assert decided(read(result.out / "gate.json")) == decided(before)


@stacks
@pytest.mark.slow
def test_the_same_bisect_finds_the_same_boundaries(released):
    result = again(released, "bisect")
    assert result.code == 0
    files = (result.out / "bisect.json", STORED / "runs/bisect/bisect.json")
    now, before = ([b | {"reason": ""} for b in read(file)["boundaries"]] for file in files)
    assert before and lost(before, now) == []


@pytest.mark.medium
@pytest.mark.parametrize(
    ("name", "code", "words"),
    [("check-agrees", 0, "train.py"), ("check-differs", 1, "2.00x"), ("gate", 0, "checkpoint")],
)
def test_a_check_or_a_gate_of_scripts_is_reported_in_every_format(second, name, code, words):
    markdown, html, junit = (
        second.command("report", f"runs/{name}", "--format", kind)
        for kind in ("markdown", "html", "junit")
    )
    assert {markdown.code, html.code, junit.code} == {code}
    assert markdown.stdout.startswith("# ")
    cells = read(second.folder / "runs" / name / "run.json")["cells"]
    assert all(cell["case"] in html.stdout for cell in cells)
    assert words in junit.stdout


def test_the_archive_is_laid_out_as_it_was():
    archive = Archive(SECOND / "archive")
    lock = read_lock(STORED / "stacks/team/linux-64-cpu.lock.json")
    assert archive.holds(lock)
    base = archived_bases.find(archive, "released-base:1")
    files = [*map(archive.path, [*locked_files(lock), base.file]), *archive.folder.glob("*/*.json")]
    listed = set((archive.folder / "files.txt").read_text().splitlines())
    assert {str(path.relative_to(archive.folder)) for path in files} == listed - {".lock"}


@pytest.mark.medium
@on_linux_64
def test_an_archived_stack_is_built_from_the_archive_alone(released):
    """Only the index is stored, so a build that goes by it misses the files."""
    shutil.copytree(SECOND / "archive", released.folder / "kept")
    released.env |= {
        "REPLICHECK_CACHE": str(released.folder / "cache"),
        "REPLICHECK_ARCHIVE": "kept",
    }
    result = released.command("stacks", "build", "team", "--cases", "cases")
    assert result.code == 3
    assert re.search(r"in REPLICHECK_ARCHIVE, \S+/kept/\w{64}/\S+ is missing", result.stderr)


@stacks
@pytest.mark.slow
def test_the_same_sweep_has_the_same_finding_and_it_is_not_new(second):
    before = read(SECOND / "project/runs/sweep/sweep.json")
    _, command, *arguments = shlex.split(before["command"])
    result = second.stored(command, *arguments, "--no-match", "--since", "runs/sweep")
    assert result.code == 0, result.stdout
    now = read(result.out / "sweep.json")["findings"]
    assert now and [f["signature"] for f in now] == [f["signature"] for f in before["findings"]]


@stacks
@pytest.mark.slow
@pytest.mark.parametrize(("name", "code"), [("check-agrees", 0), ("check-differs", 1)])
def test_the_same_check_finds_the_same_with_the_stored_settings(second, name, code):
    def found(check):
        return check["decision"], {(f["phase"], f["kind"]) for f in check["findings"]}

    result = again(second, name)
    assert result.code == code, result.stdout
    before = read(SECOND / "project/runs" / name / "check.json")
    assert found(read(result.out / "check.json")) == found(before)


@stacks
@pytest.mark.slow
def test_the_same_gate_compares_the_same_checkpoint(second):
    def classes(gate):
        return {(c["case"], c["variant"], c["devices"]): c["class"] for c in gate["changes"]}

    file = second.folder / "pyproject.toml"
    candidate = file.read_text()
    file.write_text(candidate.replace("jax==0.12.1", "jax==0.12.0"))
    git = ["git", "-c", "user.name=team", "-c", "user.email=team@example.org"]
    for words in ("init --initial-branch main", "add pyproject.toml", "commit --message baseline"):
        subprocess.run([*git, *words.split()], cwd=second.folder, check=True)
    file.write_text(candidate)
    result = again(second, "gate")
    assert result.code == 0, result.stdout
    before = classes(read(SECOND / "project/runs/gate/gate.json"))
    assert ("train.py", "checkpoint", 2) in before
    assert before.items() <= classes(read(result.out / "gate.json")).items()
