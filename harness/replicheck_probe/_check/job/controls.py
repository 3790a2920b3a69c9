"""What the controls of a job change, so that the host can tell results from other numbers.

In `repeat`, the clocks run wrong and the first weights move a little: a result stays, and a time
does not. In `scrambled`, the weights are ruined: a result moves, and a count of devices does not.
"""

import datetime
import itertools
import random
import sys
import time
import timeit
from typing import Any

from replicheck_probe._check import sketch
from replicheck_probe._check.script.user_code import is_library
from replicheck_probe._hooks.patching import patch, patch_builtin, patch_native_class

REPEAT, SCRAMBLED, RESUMED = "repeat", "scrambled", "resumed"
SCRAMBLED_TRAINING, SCRAMBLED_EVALUATION = "scrambled-training", "scrambled-evaluation"
SCRAMBLED_WITHOUT_STEPS = "scrambled-values"  # it ruins gradients and compiled functions' results
BARE = "bare"  # no driver is installed

_SPEED = 3  # a library may have a timeout, so its clock only runs fast
_SECONDS_FOR_EACH_LOOK = 61.7


def shifted(weight: Any, least_noise: float) -> Any:
    """Moves each number by more than rounding does, and too little to change a result."""
    return sketch.shifted(weight, max(2.0**-16, 2 * least_noise))


def scrambled(weight: Any) -> Any:
    return (weight * 0.5 + 0.05).astype(weight.dtype)


def falsify_clocks() -> None:
    looks = itertools.count()

    def reader(unit: int, is_for_timeouts: bool, start: float) -> Any:
        def read(real: Any) -> Any:
            now = real()
            if not is_library(sys._getframe(1).f_code.co_filename):
                ahead = next(looks) * _SECONDS_FOR_EACH_LOOK * unit
            elif is_for_timeouts:
                return now
            else:
                ahead = 0
            return type(now)(start + (now - start) * _SPEED + ahead)

        return read

    def read_date(real: Any, *arguments: Any, **keywords: Any) -> Any:
        now = real(*arguments, **keywords)
        if is_library(sys._getframe(1).f_code.co_filename):
            return now
        return now + datetime.timedelta(seconds=next(looks) * _SECONDS_FOR_EACH_LOOK)

    for name in ("time", "perf_counter", "monotonic", "process_time"):
        for form, unit in ((name, 1), (f"{name}_ns", 10**9)):
            if hasattr(time, form):  # Python 3.6 counts no nanoseconds
                is_for_timeouts = name in ("monotonic", "process_time")
                patch_builtin(time, form, reader(unit, is_for_timeouts, getattr(time, form)()))
    timeit.default_timer = time.perf_counter
    for name in ("now", "utcnow"):
        patch_native_class(datetime.datetime, name, read_date)


def seed_new_generators(seed: int) -> None:
    """Gives the generators that are made with no seed the same numbers in every run."""
    entropy = random.Random(seed)

    def seed_python(real: Any, generator: Any, a: Any = None, *more: Any, **rest: Any) -> None:
        # A library may need names that differ between runs, as for its temporary files.
        is_own = not is_library(sys._getframe(3).f_code.co_filename)
        real(generator, entropy.getrandbits(64) if a is None and is_own else a, *more, **rest)

    patch(random.Random, "seed", seed_python)
    bit_generator = sys.modules.get("numpy.random.bit_generator")  # from NumPy 1.19
    if bit_generator:
        patch(bit_generator, "randbits", lambda _, count: entropy.getrandbits(count))
