"""The comparison of the values that a script records with those on one device."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from replicheck.judge.comparison import Comparison
from replicheck.judge.difference_text import ON_ONE_DEVICE, describe
from replicheck.judge.tolerance import MeasuredTolerance
from replicheck.model.difference import Difference

KERNEL = np.random.RandomState(0).normal(size=12)
OTHER = np.random.RandomState(1).normal(size=12)


def compare(values, wanted, rtol=None, devices=4):
    tolerance = MeasuredTolerance.of((), rtol, {})
    arrays = ({name: np.asarray(v) for name, v in side.items()} for side in (values, wanted))
    return Comparison(*arrays, tolerance, devices).difference()


def difference(*arguments, **keywords):
    found = compare(*arguments, **keywords)
    return found and text_of(found)


def kind(*arguments, **keywords):
    found = compare(*arguments, **keywords)
    return found and kind_of(found)


def text_of(found):
    return describe(found, ON_ONE_DEVICE)


def kind_of(found):
    """The kinds that lead to different verdicts or advice."""
    if found.may_be_rounding:
        return "unclear"
    if found.is_device_count:
        return "devices"
    return "other" if found.kind in ("scaled", "off", "nonzero") else found.kind


@given(st.lists(st.floats(0, 0.5), max_size=6), st.none() | st.floats(1e-9, 0.9))
def test_no_allowance_is_wider_than_rtol_or_than_the_cap(noise, rtol):
    tolerance = MeasuredTolerance.of(noise, rtol, {})
    assert tolerance.flipped_rtol <= (rtol or max(0.1, tolerance.rtol))


def model(count, spread, seed):
    """The gradients of four shards, for so many weights whose sizes span `spread` decades."""
    random = np.random.RandomState(seed)
    sizes = 10 ** random.uniform(-spread, 0, count)
    return {f"w{i}": size * random.normal(size=(4, 16)) for i, size in enumerate(sizes)}


def rounded(gradient, noise, seed):
    random = np.random.RandomState(seed)
    return {n: g * (1 + noise * random.normal(size=g.shape)) for n, g in gradient.items()}


def whole(shards):
    return {name: parts.sum(0) for name, parts in shards.items()}


FAULTS = {
    "1.25x": lambda parts: 1.25 * parts.sum(0),
    "4x": lambda parts: 4 * parts.sum(0),
    "a quarter": lambda parts: parts.sum(0) / 4,
    "a dropped shard": lambda parts: parts[1:].sum(0),
    "zero": lambda parts: 0 * parts.sum(0),
    "NaN": lambda parts: np.append(parts.sum(0)[1:], np.nan),
}
counts, seeds = st.sampled_from([1, 2, 7, 50, 200, 1000]), st.integers(0, 2**31)
# Up to the most that is allowed to pass, through the floors of float16 and bfloat16.
noises = st.sampled_from([1e-7, 1e-5, 2.0**-12, 2.0**-9, 8e-3])
faults = st.sampled_from(list(FAULTS))


@given(counts, faults, seeds, st.integers(-170, 170), st.sampled_from(["fit", "grads", "a/b"]))
def test_recorded_values_are_compared_under_any_name_and_at_any_scale(
    count, fault, seed, exponent, name
):
    shards = {f"{name}/{w}": 10.0**exponent * parts for w, parts in model(count, 2, seed).items()}
    wanted, wrong = whole(shards), f"{name}/w{seed % count}"
    assert compare(rounded(wanted, 1e-6, seed), wanted) is None
    found = compare(wanted | {wrong: FAULTS[fault](shards[wrong])}, wanted)
    assert text_of(found).startswith(f"{wrong} is ")
    assert not found.may_be_rounding


@pytest.mark.parametrize("prefix", ["step0/grads", "state", "fit"])
@pytest.mark.parametrize(
    ("seen", "wanted", "answer"),
    [
        (6e-9 * OTHER, 9e-9 * KERNEL, None),
        (2e-9 * KERNEL, 1e-9 * KERNEL, "other"),  # rounding is no clean multiple
        (1e-3 * OTHER, 1e-3 * KERNEL, "other"),
        ([3e-9], [1e-9], None),
        ([4e-9], [1e-9], "unclear"),  # the device count
        ([1e-9], [4e-9], "unclear"),
        (0 * KERNEL, 1e-9 * KERNEL, "unclear"),
        ([100001], [100000], "other"),
    ],
)
def test_a_tiny_value_beside_its_siblings(prefix, seen, wanted, answer):
    sides = ({f"{prefix}/kernel": KERNEL, f"{prefix}/bias": side} for side in (seen, wanted))
    assert kind(*sides) == answer


def test_a_large_value_hides_no_other():
    assert kind({"a/n": 1e9, "a/g": OTHER}, {"a/n": 1e9, "a/g": KERNEL}) == "unclear"
    assert kind({"a/n": 10**9, "a/g": OTHER}, {"a/n": 10**9, "a/g": KERNEL}) == "other"
    assert kind({"n": 1e9, "g": OTHER}, {"n": 1e9, "g": KERNEL}) == "other"
    assert kind({"n": 1.0, "g": 1e-9 * OTHER}, {"n": 1.0, "g": 1e-9 * KERNEL}) == "unclear"
    assert kind({"g": 1e-9 * OTHER}, {"g": 1e-9 * KERNEL}) == "other"


def test_rtol_replaces_the_allowance():
    off = {"a": KERNEL * 1.002}
    assert difference(off, {"a": KERNEL})
    assert difference(off, {"a": KERNEL}, rtol=0.01) is None
    tiny = [{"a/kernel": KERNEL, "a/bias": 1e-7 * side} for side in (OTHER, KERNEL)]
    assert (kind(*tiny), kind(*tiny, rtol=1e-9)) == (None, "other")


@pytest.mark.parametrize(
    ("noise", "usual", "flipped_rtol"),
    [
        ([], 1e-4, 0.02),
        ([1e-3] * 3, 0.01, 0.02),  # 10 times the median
        ([0, 0, 5e-3], 0.015, 0.05),  # 3 times the worst, and 10 times
        ([0, 0, 0.02], 0.06, 0.1),
        ([0.02], 0.2, 0.2),
        ([0, 1e-3], 3e-3, 0.02),  # the lower of two is the median
    ],
)
def test_the_allowances(noise, usual, flipped_rtol):
    tolerance = MeasuredTolerance.of(noise, None, {})
    assert (tolerance.rtol, tolerance.flipped_rtol) == pytest.approx((usual, flipped_rtol))


@pytest.mark.parametrize(
    ("seen", "wanted", "answer", "text"),
    [
        ([1.0], [1.0, 1.0], "shape", "a has the shape [1], and [2] on one device"),
        ([np.nan], [1.0], "nonfinite", "a is not finite"),
        ([1.0], [0.0], "other", "a is not zero, as it is on one device"),
        ([2.0], [1.0], "other", "a is 2.00x that on one device"),
        ([4.0, 0.0], [4.0, 3.0], "other", "a is off by 60% from that on one device (norm 0.80x)"),
        ([3.006], [3.0], "other", "a is off by 0.2% from that on one device (norm 1.00x)"),
        ([1.2, 0.05], [1, 0], "other", "a is off by 20.6% from that on one device (norm 1.20x)"),
        ([1.2, 0.005], [1, 0], "other", "a is 1.20x that on one device"),
        ([1e308], [-1e308], "other", "a is -1.00x that on one device"),
    ],
)
def test_how_a_recorded_value_differs(seen, wanted, answer, text):
    with np.errstate(over="raise", divide="raise", invalid="raise"):  # or the user gets a warning
        found = compare({"a": seen}, {"a": wanted})
    assert (kind_of(found), text_of(found)) == (answer, text)


def test_one_device_has_no_factor_of_its_own():
    assert kind({"a": 2 * KERNEL}, {"a": KERNEL}, devices=2) == "devices"
    sides = ({"a/kernel": KERNEL, "a/bias": [bias]} for bias in (1.005e-9, 1e-9))
    assert kind(*sides, devices=1) is None


def test_other_names_are_a_difference():
    assert compare({"b": 1.0}, {"a": 1.0}) == Difference("missing", "a")
    assert difference({"b": 1.0}, {"a": 1.0}) == "did not record a, which the reference has"


def test_whole_numbers_must_be_equal_unless_one_side_is_a_float():
    assert kind({"n": [7, 100000]}, {"n": [7, 100000]}) is None
    assert kind({"n": 7.000001}, {"n": 7}) is None


@pytest.mark.parametrize(
    ("seen", "wanted", "answer"),
    [
        (2e-9 * KERNEL[:4], 1e-9 * KERNEL[:4], "other"),
        (2e-9 * KERNEL[:3], 1e-9 * KERNEL[:3], None),
        (0 * KERNEL[:4], 1e-9 * KERNEL[:4], "unclear"),
        (0 * KERNEL[:3], 1e-9 * KERNEL[:3], None),
        (1e-9 * KERNEL, 0 * KERNEL, None),
        (3e-6 * OTHER, 3e-6 * KERNEL, None),
        (3e-5 * OTHER, 3e-5 * KERNEL, "unclear"),
    ],
)
def test_four_numbers_make_a_multiple_and_rounding_is_below_1e_5(seen, wanted, answer):
    with np.errstate(over="raise", divide="raise", invalid="raise"):
        assert kind(*({"a/kernel": 100 * KERNEL, "a/bias": b} for b in (seen, wanted))) == answer
