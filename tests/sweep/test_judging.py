"""What the runs of one program count as, and how failures become findings. Nothing is run."""

import ast
import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

from replicheck.catalog.catalog import Catalog
from replicheck.execute.options import RunOptions
from replicheck.model.frameworks import FRAMEWORKS
from replicheck.model.outcome import Evidence, Outcome
from replicheck.support.errors import BadInput
from replicheck.sweep import baseline, grouping, judging
from replicheck.sweep.jax_program import JaxProgram
from replicheck.sweep.jax_suite import JaxSuite
from replicheck.sweep.judging import Result
from replicheck.sweep.keras_suite import KerasSuite
from replicheck.sweep.plan import SweepPlan, parse_budget
from replicheck.sweep.program import ListedCall, Listing
from replicheck.sweep.shrinking import Shrinker, ShrunkFailure
from replicheck.sweep.tally import Tally


def call(name, *options, inputs=("RC",), primitives=()):
    return ListedCall(
        name=f"jax.numpy.{name}",
        role="operation",
        template=f"jnp.{name}(x, ...)",
        inputs=inputs,
        options=options,
        primitives=primitives,
        traits=("float-result",),
        result_rank=2,
    )


SIN, PAD = call("sin"), call("pad", primitives=("pad",))
PROGRAM = JaxProgram(4, (SIN,))
X = np.array([1.0, -2.0, 3.0, 0.5])


def gave(value):
    return Evidence(Outcome(kind="returned", seconds=0.1), {"result/0": np.asarray(value)})


def ended(kind, message="", log="", **fields):
    return Evidence(Outcome(kind=kind, message=message, **fields), log=log)


def judge(one, several, program=PROGRAM, **controls):
    return judging.judge(program, {"one": one, "several": several, **controls}, JaxSuite.refusals)


@pytest.mark.parametrize(
    ("one", "several", "status", "symptom"),
    [
        (gave(X), gave(X * (1 + 1e-6)), "agrees", None),
        (gave(X), gave(X * 1.001), "fails", "differs"),
        (gave(X), gave(X[:2]), "fails", "differs"),
        (gave(X), gave(X * [1, 1, 1, np.nan]), "fails", "differs"),
        (gave(X * 0), gave(X), "fails", "differs"),
        (gave([10**6, 5]), gave([10**6 + 1, 5]), "fails", "differs"),
        (gave(X * [1, 1, 1, np.nan]), gave(X), "agrees", None),
        (gave(X * 0), gave(X * 0), "blank", None),
        (gave(X * np.nan), gave(X * np.nan), "blank", None),
        (ended("raised", "no", type="TypeError"), None, "invalid", None),
        (ended("crashed", signal="SIGABRT"), None, "invalid", None),
        (gave(X), ended("raised", "RET_CHECK failure", type="RuntimeError"), "fails", "raises"),
        (gave(X), ended("raised", "should be divisible by 4", type="ValueError"), "refused", None),
        (gave(X), ended("raised", "RESOURCE_EXHAUSTED", type="RuntimeError"), "lost", None),
        (gave(X), ended("crashed", signal="SIGSEGV"), "fails", "crashes"),
        (gave(X), ended("crashed", signal="SIGKILL"), "lost", None),
        (gave(X), ended("hung"), "fails", "hangs"),
        (ended("returned", seconds=20), ended("hung"), "lost", None),
    ],
)
def test_two_runs(one, several, status, symptom):
    runs = {"one": one} | ({"several": several} if several else {})
    result = judging.judge(PROGRAM, runs, JaxSuite.refusals)
    assert (result.status, result.symptom) == (status, symptom)


def test_a_nan_that_is_defined_must_not_be_lost():
    program = JaxProgram(4, (call("max", inputs=("RC:nan",)),))
    assert judge(gave([np.nan, 1]), gave([2.0, 1]), program).symptom == "differs"
    assert judge(gave([np.nan, 1]), gave([np.nan, 1]), program).status == "agrees"


@pytest.mark.parametrize(
    ("noise", "error", "on_other_numbers", "status"),
    [
        (1e-7, 0.01, 0.01, "fails"),
        (2e-3, 0.01, 0.01, "agrees"),
        (2e-3, 0.5, 0.5, "fails"),
        (0.2, 0.5, 0.5, "unclear"),
        (1e-7, 0.01, 0, "unclear"),
    ],
)
def test_a_difference_counts_only_beyond_its_noise_and_on_other_numbers_too(
    noise, error, on_other_numbers, status
):
    controls = {f"nudged{n}": gave(X * (1 + noise)) for n in (1, 2, 3)}
    controls |= {"other-one": gave(-X), "other-several": gave(-X * (1 + on_other_numbers))}
    assert judge(gave(X), gave(X * (1 + error)), **controls).status == status


def test_one_error_has_one_key_whatever_its_shapes():
    message = "INTERNAL: RET_CHECK failure (a/fft_thunk.cc:{}) IsMonotonic(layout) f32[{}]"
    keys = {
        judge(gave(X), ended("raised", message.format(*numbers), type="E")).key
        for numbers in ((170, "8,12"), (167, "3"))
    }
    assert keys == {"INTERNAL RET_CHECK failure IsMonotonic layout"}


def test_one_error_has_one_key_whatever_program_it_quotes():
    message = "UNIMPLEMENTED: Unsupported reduction computation: %region_0 ({0}.8: s32[], {0}.9)"
    runs = (ended("raised", message.format(name), type="E") for name in ("reduce_or", "reduce_xor"))
    assert len({judge(gave(X), run).key for run in runs}) == 1


DIFFERS = Result("fails", symptom="differs", key="update", parts=frozenset({"update"}))
DIFFERS_MORE = replace(DIFFERS, parts=frozenset({"update", "predict"}))
RAISES = Result("fails", symptom="raises", key="no")


def several(*values, **fields):
    named = {f"result/{number}": np.asarray(value) for number, value in enumerate(values)}
    return Evidence(Outcome(kind="returned", **fields), named)


def off_by(*factors):
    return judge(several(*[X] * len(factors)), several(*(factor * X for factor in factors)))


def test_a_difference_may_move_further_where_the_release_draws_the_numbers():
    assert baseline.since(off_by(1.01), off_by(1.05), has_other_numbers=True).status == "not new"
    assert baseline.since(off_by(1.01), off_by(2), has_other_numbers=True).status == "fails"


@pytest.mark.parametrize(("nudged", "status"), [(X, "fails"), (X[::-1] * 2, "unclear")])
def test_the_controls_decide_about_a_value_that_is_small_beside_its_siblings(nudged, status):
    one, wrong = several(X * 1e7, X), several(X * 1e7, X[::-1])
    assert judge(one, wrong).status == "fails"
    controls = {f"nudged{n}": several(X * 1e7, nudged) for n in (1, 2, 3)}
    controls |= {"other-one": one, "other-several": wrong}
    assert judge(one, wrong, **controls).status == status


@pytest.mark.parametrize(("used", "status"), [(4, "agrees"), (3, "blank")])
def test_a_program_that_left_a_device_idle_shows_nothing(used, status):
    names = tuple(f"cpu:{number}" for number in range(used))
    assert judge(several(X), several(X, devices_used=names)).status == status


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (Result("agrees"), DIFFERS, "fails"),
        (Result("blank"), RAISES, "fails"),
        (DIFFERS, DIFFERS, "not new"),
        (DIFFERS_MORE, DIFFERS, "not new"),
        (DIFFERS, DIFFERS_MORE, "fails"),
        (DIFFERS, RAISES, "fails"),
        (RAISES, DIFFERS, "fails"),
        (RAISES, replace(RAISES, key="reworded"), "not new"),
        (Result("refused"), DIFFERS, "fails"),
        (Result("invalid"), DIFFERS, "fails"),
        (Result("invalid"), RAISES, "fails"),
        (judge(ended("hung"), ended("hung")), DIFFERS, "lost"),
        (off_by(1.01), off_by(1.011), "not new"),
        (off_by(1.01), off_by(1.02), "fails"),
        (off_by(1.01), off_by(np.nan), "fails"),
        (off_by(np.nan), off_by(np.nan), "not new"),
        (off_by(2, 1), off_by(2, 1.01), "fails"),
        (off_by(2, 2), off_by(2, 1), "not new"),
        (Result("lost"), DIFFERS, "lost"),
    ],
)
def test_what_is_new_in_a_gate(before, after, status):
    assert baseline.since(before, after).status == status


def shrink(suspects, fails, is_confirmed=lambda program: True):
    def screen(programs):
        return [(p, DIFFERS if fails(p) else Result("agrees")) for p in programs]

    def confirm(programs):
        return [(p, DIFFERS if is_confirmed(p) else Result("unclear")) for p in programs]

    shrinker = Shrinker(screen, confirm)
    shrinker.examine(dict.fromkeys(suspects, DIFFERS))
    return shrinker


def test_chains_shrink_to_the_one_call_that_they_share():
    long = JaxProgram(4, (SIN, PAD, SIN), ("vmap", "grad"), dtype="float16", sides=(3, 5))
    other = JaxProgram(4, (PAD, call("cos")), ("scan",))
    (found,) = shrink([long, other], lambda program: PAD in program.calls).confirmed
    assert (found.program, set(found.stands_for)) == (JaxProgram(4, (PAD,)), {long, other})


def test_a_part_that_failed_by_chance_does_not_take_a_real_failure_with_it():
    part, whole = JaxProgram(4, (PAD,)), JaxProgram(4, (PAD,), ("grad",))
    shrinker = shrink([part, whole], lambda _: True, lambda program: program == whole)
    assert [found.program for found in shrinker.confirmed] == [whole]
    assert list(shrinker.dismissed) == [part]


def test_a_difference_that_a_fresh_process_lacks_is_not_counted_as_agreement():
    shrinker = Shrinker(lambda _: [], lambda programs: [(p, Result("agrees")) for p in programs])
    shrinker.examine({PROGRAM: DIFFERS})
    assert shrinker.dismissed[PROGRAM].status == "unclear"


def test_a_setting_that_was_never_compared_is_not_covered():
    suite = KerasSuite(FRAMEWORKS["keras-jax"], 2, [], ["mask", "generator"])
    tally = Tally()
    for program in suite.first_pass():
        tally.add(
            program, Result("invalid", "no") if "mask" in program.chosen else Result("agrees")
        )
    assert tally.coverage([], suite.settings, {}, []).not_covered == {"mask": "no"}


def groups(stack, *programs):
    known = grouping.KnownCases(
        Catalog().cases(), FRAMEWORKS["jax"], Catalog().stack(stack, "cpu"), "cpu"
    )
    found = grouping.groups(
        [ShrunkFailure(JaxProgram(4, calls), DIFFERS) for calls in programs], known
    )
    return [(group.signature, len(group.members), group.matches) for group in found]


def test_operations_that_share_a_primitive_are_one_group():
    cumsum = call("cumsum", primitives=("cumsum",))
    built_on_it = call("unwrap", primitives=("cumsum", "slice"))
    programs = (cumsum,), (built_on_it,), (SIN,)
    assert groups("jax", *programs) == [
        ("differs: cumsum", 2, ()),
        ("differs: jax.numpy.sin", 1, ()),
    ]


def test_a_case_explains_a_finding_only_on_a_release_where_it_fails():
    past = (call("take", inputs=("RC", ":past"), primitives=("dynamic_slice",)),)
    assert groups("jax0.11.2", past)[0][2] == ("sharded_slice_clamp",)
    assert groups("jax", past)[0][2] == ()


def combinations(seed, shard=None):
    plan = SweepPlan("jax", Catalog().stack("jax", "cpu"), RunOptions(), seed, shard=shard)
    suite = plan.suite(Listing(names=[], left_out={}, calls=[SIN, PAD, call("pad", "mode=1")]))
    return [program.source() for program in itertools.islice(plan.combinations(suite), 60)]


@pytest.mark.parametrize("marks", [{"setup": "import optax\n"}, {"traits": ("draws",)}])
def test_optax_and_random_numbers_are_never_put_inside_shard_map(marks):
    own = call("library").model_copy(update=marks)
    total = call("psum").model_copy(update={"traits": ("collective",), "result_rank": 2})
    suite = JaxSuite(FRAMEWORKS["jax"], 4, [own, total])
    programs = [suite.combination(random.Random(seed)) for seed in range(300)]
    sources = [program.source() for program in programs if own in program.calls]
    assert sources
    assert not [source for source in sources if "shard_map(" in source]


def test_an_operation_with_code_for_each_element_follows_no_other():
    marks = {"inputs": ("R",), "result_rank": 1}
    plain = call("cumsum").model_copy(update=marks)
    unrolled = call("polydiv").model_copy(update=marks | {"traits": ("unrolls",)})
    suite = JaxSuite(FRAMEWORKS["jax"], 4, [plain, unrolled])
    chains = [suite.combination(random.Random(seed)).calls for seed in range(100)]
    assert {chain[0] for chain in chains} == {plain, unrolled}
    assert {later for chain in chains for later in chain[1:]} == {plain}


def test_an_operation_whose_inputs_must_fit_a_square_follows_no_other():
    square = call("ormqr", inputs=("RR", "R", "RR"))
    suite = JaxSuite(FRAMEWORKS["jax"], 4, [SIN, square])
    chains = [suite.combination(random.Random(seed)).calls for seed in range(100)]
    assert {later for chain in chains for later in chain[1:]} == {SIN}


def test_a_seed_gives_its_programs_and_shards_share_them():
    programs = combinations(7)
    assert programs == combinations(7) != combinations(8)
    assert combinations(7, (2, 3))[:20] == programs[1::3]
    for source in programs:
        ast.parse(source)


@pytest.mark.parametrize("name", ["keras-tensorflow", "keras-jax"])
def test_every_keras_setting_gives_a_program_of_its_own(name):
    dense = ListedCall(
        name="keras.layers.Dense", role="layer", template="Dense(...)", inputs=("5,4",)
    )
    settings = KerasSuite.all_settings(FRAMEWORKS[name])
    suite = KerasSuite(FRAMEWORKS[name], 2, [dense], settings)
    assert len({program.source() for program in suite.first_pass()}) == len(settings) + 4
    for seed in range(100):
        ast.parse(suite.combination(random.Random(seed)).source())


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("90", 90), ("1.5m", 90), ("5min", 300), (" 1h30m", 5400)]
)
def test_a_budget(text, seconds):
    assert parse_budget(text) == seconds


@pytest.mark.parametrize("text", ["", "-1", "5x", "m", "nan", "1e9", "169h"])
def test_what_is_no_budget(text):
    with pytest.raises(BadInput, match="is not a duration"):
        parse_budget(text)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sweep --suite kerass-jax", 'the nearest is "keras-jax"'),
        ("sweep --suite keras-jax --stack jax", "does not fit: the suite needs keras"),
        ("sweep --suite jax --shard 3/2", "is not I/N"),
        ("sweep --suite jax --since cases", "sweep.json: cannot be read"),
        ("gate jax jax --seed 3", "add --sweep"),
        ("gate jax jax --sweep --suite keras-jax", "--suite: keras-jax needs keras"),
        ("gate jax jax --sweep --devices 1", "needs a count from 2 to 8"),
        ("gate current current --sweep --only Dense", "is for one suite"),
        ("new bug --finding train.py --cases cases", "is not in a sweep's findings/"),
    ],
)
def test_bad_input(refusal, words, message):
    assert message in refusal(*words.split())
