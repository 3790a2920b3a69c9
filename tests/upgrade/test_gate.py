"""`gate`, between real releases."""

import json
import shutil
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from replicheck.support.text import code_span
from samples import GUARD, RIGHT, ROOT, SUMMED, SUMMED_CASE

stacks, slow = pytest.mark.stacks, pytest.mark.slow


def gate(project, *arguments):
    result = project.stored("gate", *arguments)
    if result.code != 2:
        result.gate = json.loads((result.out / "gate.json").read_text())
        assert result.stdout == (result.out / "gate.md").read_text()
        assert result.gate["decision"] == {0: "approve", 1: "block", 3: "inconclusive"}[result.code]
        assert junit_code(result) == project.command("report", result.out).code == result.code
    return result


@stacks
def test_a_case_that_only_the_candidate_can_run_is_listed_and_does_not_block(project):
    project.case("ours", GUARD, fixed=RIGHT)
    fixed = f'"""Take the mean."""{RIGHT}'
    project.case("new", SUMMED_CASE.replace(">=0.4", ">=0.8.1"), repro=SUMMED, fixed=fixed)
    result = gate(project, "jax0.8.0", "jax0.8.1", "ours", "new", "--cases=cases", "--devices=2")
    (bug,) = result.gate["known_bugs"]
    assert (result.code, result.gate["on_candidate_alone"]) == (0, ["new"])
    assert (bug["case"], bug["on_baseline"], bug["workaround"]) == (
        "new",
        "unknown",
        "Take the mean.",
    )
    first_screen, _, rest = result.stdout.partition("\n## ")
    assert "1 of them ran on the candidate alone" in first_screen
    assert "**Known bugs.** The candidate has 1" in first_screen
    assert "<details><summary>Other packages: 1</summary>\n\n`jaxlib` from" in rest


@stacks
@slow
def test_a_framework_that_does_not_import_is_on_the_first_screen(project):
    project.case("ours", GUARD, fixed=RIGHT)
    result = gate(project, "jax0.8.0", "jax0.8.0+jaxlib==0.8.1", "ours", "--cases=cases")
    assert result.code == 3
    assert "On the candidate, `jax does not import: " in result.stdout.partition("\n## ")[0]


def junit_code(result):
    suite = ElementTree.parse(result.out / "junit.xml").find("testsuite")
    return 1 if int(suite.get("failures")) else 3 if int(suite.get("errors")) else 0


def classes(result, case, variant="repro"):
    own = (c for c in result.gate["changes"] if (c["case"], c["variant"]) == (case, variant))
    return {change["devices"]: change["class"] for change in own}


def narrowed_or_whole(*names, flags=()):
    selections = [(*names, *flags), pytest.param(flags, marks=slow)]
    return pytest.mark.parametrize("only", selections, ids=["few", "all"])


@stacks
@slow
@narrowed_or_whole("replica_gradients_summed", flags=("--devices", "2"))
def test_keras_3_8_to_3_7_is_blocked(project, only):
    (project.folder / "base.txt").write_bytes(b"tensorflow-cpu==2.19.1  # no GPU here\r\n")
    for name, version in (("now.txt", "3.8.0"), ("next.txt", "3.7.0")):
        (project.folder / name).write_text(f"-r base.txt\r\nkeras=={version}\r\n", "utf-8-sig")
    result = gate(project, "now.txt", "next.txt", *only)
    assert result.code == 1
    assert classes(result, "replica_gradients_summed")[2] == "regressed"
    assert set(classes(result, "replica_gradients_summed", "fixed").values()) == {"unchanged"}
    assert result.gate["packages"] == [{"name": "keras", "before": "3.8.0", "after": "3.7.0"}]
    for words in (
        "step0/update is 2.00x the reference (the device count)",
        "which works on the candidate: `Each replica sums its losses",
        "replicheck run replica_gradients_summed --variant repro --stack next.txt --devices 2",
    ):
        assert words in result.stdout
    for stack in result.record["stacks"].values():
        assert (
            json.loads((result.out / stack["lock_file"]).read_text())["packages"]
            == stack["packages"]
        )


@stacks
@narrowed_or_whole("vmap_shard_map_psum", "yolo_loss_concat")
def test_jax_0_8_0_to_0_8_1_is_blocked(project, only):
    result = gate(project, "jax+jax==0.8.0", "jax+jax==0.8.1", *only)
    assert result.code == 1
    assert classes(result, "vmap_shard_map_psum") == dict.fromkeys([1, 2, 4], "regressed")
    regressed = {c["case"] for c in result.gate["changes"] if c["class"] == "regressed"}
    assert regressed - {"reduced_embedding_gradient"} == {"vmap_shard_map_psum"}
    assert [package["name"] for package in result.gate["packages"]] == ["jax", "jaxlib"]
    assert "needs tensorflow" in result.gate["not_covered"]["yolo_loss_concat"]


@stacks
@slow
@narrowed_or_whole("sharded_row_shift")
def test_jax_0_12_0_fixes_the_sharded_shift(project, only):
    result = gate(project, "jax+jax==0.11.2", "jax+jax==0.12.0", *only)
    regressed = {c["case"] for c in result.gate["changes"] if c["class"] == "regressed"}
    assert regressed == (set() if only else {"batch_group_split_abort", "callback_error_hang"})
    assert result.code == (0 if only else 1)
    assert classes(result, "sharded_row_shift") == {1: "unchanged", 2: "fixed", 4: "fixed"}
    assert "sharded_row_shift" in result.gate["workarounds_to_drop"]


@stacks
@slow
@narrowed_or_whole("shard_map_gradient_sum", flags=("--devices", "2"))
def test_no_upgrade_is_approved(project, only):
    result = gate(project, "current", "current", *only)
    assert result.code == 0, result.stdout
    if "shard_map_gradient_sum" in only:
        assert classes(result, "shard_map_gradient_sum")[2] == "still-broken"
    else:
        assert "identical" in result.gate["skipped"]["shard_map_gradient_sum"]


@stacks
@slow
def test_a_waiver_lets_a_regression_through_until_it_expires(project):
    for day, exit_code in (("2999-01-01", 0), ("2020-01-01", 1)):
        waiver = f'case = "vmap_shard_map_psum"\nreason = "no vmap here"\nexpires = {day}'
        (project.folder / "w.toml").write_text(f"format = 1\n[[waive]]\n{waiver}")
        flags = ("vmap_shard_map_psum", "--devices", "2", "--waivers", "w.toml")
        result = gate(project, "jax+jax==0.8.0", "jax+jax==0.8.1", *flags)
        assert result.code == exit_code
        assert classes(result, "vmap_shard_map_psum") == {2: "regressed"}
        assert f"until {day}, `no vmap here`" in result.stdout


def test_an_upgrade_that_no_case_covers_is_not_approved(project):
    result = gate(project, "tf1.8-keras2.2.0", "current", "yolo_loss_concat")
    assert (result.code, result.gate["changes"]) == (3, [])
    assert result.gate["not_covered"]["yolo_loss_concat"].startswith("candidate: needs keras")


# JAX 0.5.0 changed its default random stream.
DRAWN = RIGHT.replace(
    "np.random.rand(8, 3)", "np.asarray(jax.random.uniform(jax.random.key(0), (8, 3)))"
)
MOVES = "probe.record('release', float(jax.__version__.split('.')[1]))"


@stacks
@slow
def test_a_reference_that_moved_blocks_in_every_output_until_it_is_mended(project):
    project.case("moves", GUARD, fixed=RIGHT + MOVES)
    project.case("steady", GUARD, fixed=RIGHT)
    result = gate(project, "jax0.8.0", "jax", "--cases", "cases", "--devices", "2")
    assert (result.code, set(result.verdicts.values())) == (1, {"passed"})
    summary = project.command("report", result.out).stdout
    assert "`moves/reference on jax, 1 virtual`: regressed" in summary
    again = project.stored("run", "--failed", result.out)
    assert (again.code, {cell["case"] for cell in again.record["cells"]}) == (1, {"moves"})
    project.case("moves", GUARD, fixed=RIGHT)
    assert project.stored("run", "--failed", again.out).code == 0
    (result.out / "gate.json").write_text("{")
    assert "gate.json: is damaged" in project.command("report", result.out).stderr


@stacks
@slow
def test_a_guard_that_works_nowhere_approves_nothing(project):
    project.case("lost", GUARD, fixed="open('gone.npy')")
    flags = ("--cases", "cases", "--devices", "2")
    result = gate(project, "jax0.8.0", "jax0.8.1", *flags)
    assert result.code == 3
    assert result.gate["not_covered"]["lost"].startswith("works on neither side: raised FileNot")
    assert project.stored("run", "--failed", result.out).code == 3
    releases = ("--package", "jax", "--from", "0.8.0", "--to", "0.8.1")
    found = project.stored("bisect", "lost", *releases, *flags)
    assert (found.code, junit_code(found), project.command("report", found.out).code) == (3, 3, 3)
    assert "lost works on none of the releases" in found.stdout
    assert "behaves alike" not in found.stdout


@stacks
@slow
def test_two_scripts_of_one_name_are_not_one_flaky_cell(project):
    project.case("steady", GUARD, fixed=RIGHT)
    for folder, source in (("vision", RIGHT), ("speech", SUMMED)):
        (project.folder / folder).mkdir()
        (project.folder / folder / "train.py").write_text(source)
    flags = ("--cases", "cases", "--devices", "2", "--script")
    runs = [gate(project, "jax", "jax", *flags, f"{f}/train.py") for f in ("vision", "speech")]
    together = project.command("report", *(run.out for run in runs), "--format", "html")
    assert (together.code, '"flaky"' in together.stdout) == (0, False)
    assert "speech/train.py/script" in together.stdout


@stacks
@slow
def test_values_that_move_block_and_a_new_random_stream_does_not(project):
    project.case("drawn", GUARD, fixed=DRAWN)
    project.case("moves", GUARD, fixed=RIGHT + MOVES)
    sources = {"drawn.py": DRAWN, "moves.py": RIGHT + MOVES, "same.py": RIGHT}
    sources["removed.py"] = RIGHT + "{'0.4.38': 1}[jax.__version__]"
    for name, source in sources.items():
        (project.folder / name).write_text(source)
    flags = ["--cases", "cases", "--devices", "2", *(f"--script={name}" for name in sources)]
    result = gate(project, "jax0.4.38", "jax0.5.0", *flags)
    found = {c["case"]: c["class"] for c in result.gate["changes"] if c["variant"] == "reference"}
    assert found == {
        **dict.fromkeys(["drawn", "drawn.py", "same.py"], "unchanged"),
        **dict.fromkeys(["moves", "moves.py", "removed.py"], "regressed"),
    }
    assert result.gate["not_covered"].keys() == {"drawn", "drawn.py"}
    assert "release is 1.25x that on the baseline" in result.stdout


@stacks
@slow
def test_values_that_move_block_where_the_random_stream_is_the_same(project):
    project.case("moves", GUARD, fixed=DRAWN + MOVES)
    result = gate(project, "jax0.5.0", "jax", "--cases", "cases", "--devices", "2")
    assert classes(result, "moves", "reference") == {1: "regressed"}


@stacks
@slow
def test_a_keras_script_is_compared_across_releases(project):
    """The two shuffle differently, and the script's data is not seeded."""
    shutil.copytree(ROOT / "tests/scripts", project.folder, dirs_exist_ok=True)
    project.own_home()
    flags = ("guard_adam", "--devices", "2", "--script", "train.py --batch 16")
    result = gate(project, "tf2.19-keras3.8", "current", *flags)
    assert result.code == 0, result.stdout
    assert classes(result, "train.py", "reference") == {1: "unchanged"}
    assert result.gate["not_covered"] == {}


@stacks
@slow
def test_logs_that_turn_nan_on_the_candidate_block_though_the_gradient_is_mended(project):
    shutil.copy(ROOT / "tests/check/programs/metric_overflow.py", project.folder)
    project.own_home()
    flags = ("guard_adam", "--devices", "4", "--script", "metric_overflow.py")
    result = gate(project, "tf2.19-keras3.6", "tf2.19-keras3.9", *flags)
    assert (result.code, classes(result, "metric_overflow.py", "script")[4]) == (1, "regressed")
    assert "step 1: the logged loss" in result.stdout


def test_too_few_gpus_never_approve(project):
    project.simulate_cards("9.0")
    flags = ("sharded_row_shift", "--device-kind", "gpu", "--devices", "2")
    project.env["REPLICHECK_CACHE"] = str(project.folder / "cache")
    result = gate(project, "jax0.11.2", "jax", *flags)
    assert not list(project.folder.glob("cache/stacks/*")), "it built a stack that cannot run"
    assert (result.code, classes(result, "sharded_row_shift")) == (3, {2: "inconclusive"})
    assert "needs 2 GPUs" in result.stdout


@pytest.mark.parametrize(
    ("waiver", "words"),
    [
        ('case = "guard_adam"\nexpires = 2027-01-01', "waive[0].reason: is missing"),
        ('case = "guard_adam"\nreason = " "\nexpires = 2027-01-01', "waive[0].reason"),
        ('case = "guard_adam"\nreason = "r"', "waive[0].expires: is missing"),
        ('case = "guard_adam"\nreason = "r"\nexpires = 0', "must be a date"),
        ('case = "guard_adan"\nreason = "r"\nexpires = 2027-01-01', 'nearest is "guard_adam"'),
        ('case = "guard_adam"\nvariant = "repro"\nreason = "r"\nexpires = 2027-01-01', "variant"),
    ],
)
def test_a_faulty_waiver_is_refused(project, waiver, words):
    (project.folder / "w.toml").write_text(f"format = 1\n[[waive]]\n{waiver}")
    result = gate(project, "jax", "jax", "--waivers", "w.toml")
    assert (result.code, result.out.exists()) == (2, False)
    assert words in result.stderr


@pytest.mark.parametrize("text", ["<img src=x> @team", "`a` ``b``", "`", "a\n\n# b | [c](d)", "*"])
def test_foreign_text_stays_text(text):
    (inline,) = (token for token in MarkdownIt().parse(f"- {code_span(text)}") if token.children)
    assert [(t.type, t.content) for t in inline.children] == [
        ("code_inline", text.replace("\n", " "))
    ]
