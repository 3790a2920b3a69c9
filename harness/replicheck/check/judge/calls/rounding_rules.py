"""The differences in a step that are taken for rounding. Each rule has its reason.

`MeasuredTolerance` has the usual limit, which comes from the noise that the `nudged` experiment
measures. These rules cover what that cannot show. `least_noise` is above 0 in half precision.
"""

import math
from collections.abc import Iterable

from replicheck.judge.rounding import NEGLIGIBLE
from replicheck.judge.tolerance import RTOL


def mostly_rounding(least_noise: float) -> float:
    """The error of a weight's gradient above which its update and its slots say nothing.

    Adam scales such a gradient, like that of a bias before BatchNorm, up to a full step.
    """
    return max(1e-3, 10 * least_noise)


def update_limit(gradient_errors: Iterable[float]) -> float:
    """The limit for updates and slots, given the errors of gradients that were accepted.

    An error of e in a gradient flips the sign of about that share of an Adam update.
    """
    return 3 * math.sqrt(max(gradient_errors, default=0.0))


def least_visible_update(resolutions: Iterable[float]) -> float:
    """The size that an update needs to show a wrong factor: ten times its weights' last bit."""
    return 10 * math.hypot(*resolutions)


def state_floor(size_of_all: float, steps: int, resolution: float) -> float:
    """The distance that counts as none in a weight that is not trained.

    Each step may lose the weight's last bit, and a moving mean of zero is rounding alone.
    """
    return max(NEGLIGIBLE * min(1.0, size_of_all), steps * resolution)


def log_floor(sizes: Iterable[float], moved: float) -> float:
    """The distance that counts as none in a log, which may be a difference of terms near 1.

    `moved` is how far nudging moved it. A correlation is a difference of far larger sums.
    """
    return min(max(1e-6, own_noise_limit(moved)), 0.05 * max(sizes, default=0.0))


def flipped_predictions(least_noise: float, examples: int) -> float:
    """By how much a count may be off, since rounding can move a prediction over a threshold."""
    return max(2, 0.02 * examples) if least_noise else 1


def count_floor(is_share: bool, batch_size: int) -> float:
    """The same for a count or an accuracy that a step in half precision returns."""
    return 2 / max(batch_size, 1) if is_share else 2


def drift_limit(least_noise: float) -> float:
    """How far the replicas' copies may be apart, as a share of a value's change in one step.

    Two GPUs may round the same computation in different ways.
    """
    return max(1e-3, 10 * least_noise)


def replica_mean_limit(least_noise: float) -> float:
    """The error within which the replicas' mean or sum counts as the value on one device."""
    return max(RTOL, 10 * least_noise)


def is_rare(outliers: int, steps: int) -> bool:
    """Whether so few steps are off that a flipped activation may explain them.

    Rounding can move an input of a ReLU across zero, but that does not happen in most steps.
    """
    return 2 * outliers < steps


def is_substantial(size: float, size_of_all: float) -> bool:
    """Whether a weight's gradient is large enough that its being right says something.

    A flipped activation leaves the later layers' gradients alone, and a wrong factor does not.
    """
    return size > 1e-3 * size_of_all


def fair_share(limit: float, values: int) -> float:
    """The share of a step's whole gradient by which each of so many weights may be off.

    Each replica's rounding, which one device does not show, spreads over all weights.
    """
    return max(NEGLIGIBLE, limit / math.sqrt(values))


def own_noise_limit(noise: float) -> float:
    """By how much one weight may be off, given how far nudging moved it. One sample is rough."""
    return 10 * noise
