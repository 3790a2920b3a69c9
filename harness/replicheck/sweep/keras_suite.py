"""The programs of the Keras suites: the first pass, and random combinations."""

import random
import re
from collections.abc import Iterator, Sequence

from replicheck.model.frameworks import Framework
from replicheck.support.grouping import grouped
from replicheck.sweep.keras_program import METHODS, KerasProgram
from replicheck.sweep.keras_source import ONLY_ON, RESUMING, SETTINGS
from replicheck.sweep.program import ListedCall, Role
from replicheck.sweep.suite import Suite, with_another_option

# The methods that can show a fault in a class. An option goes through the last of them alone.
_METHODS: dict[Role, tuple[str, ...]] = {
    "layer": METHODS,
    "policy": METHODS,
    "loss": ("evaluate", "fit"),
    "metric": ("fit", "evaluate"),
    "optimizer": ("fit",),
    "schedule": ("fit",),
    "initializer": ("predict",),
}
_ROLE_WEIGHTS: dict[Role, float] = {
    "layer": 5,
    "loss": 2,
    "metric": 2,
    "optimizer": 2,
    "policy": 1,
    "schedule": 0.3,
    "initializer": 0.3,
}


class KerasSuite(Suite):
    lister = "list_keras"
    default_devices = 2  # TensorFlow traces the model once for each replica
    batch_size = 40
    refusals = re.compile(
        r"^NotImplementedError\b|not (yet )?supported (yet )?(with|when|under|in) "
    )

    @classmethod
    def all_settings(cls, framework: Framework) -> Sequence[str]:
        names = (name for group in SETTINGS for name in group)
        return [n for n in names if ONLY_ON.get(n, framework.backend) == framework.backend]

    def first_pass(self) -> Iterator[KerasProgram]:
        for method in METHODS:  # each alone, so that a fault in one hides none in another
            yield self._program([], [], [method])
        for setting in self.settings:
            yield self._program([], [setting], METHODS)
        for call in _of_first_pass(self.calls):
            methods = _METHODS[call.role]
            if call.options and call.role != "policy":
                methods = methods[-1:]
            # The shrinker tries such an option alone if it fails with weights or with a mask.
            if not (call.options and call.role in ("loss", "metric")):
                yield self._program([call], [], methods)
            for setting in _worth_trying_with(call):
                if ONLY_ON.get(setting, self.framework.backend) == self.framework.backend:
                    yield self._program([call], [setting], methods[-1:])

    def combination(self, rng: random.Random) -> KerasProgram:
        calls: list[ListedCall] = []
        for _ in range(2):
            by_role = grouped((c for c in self.calls if _fits(c, calls)), lambda call: call.role)
            if by_role:
                (role,) = rng.choices(list(by_role), [_ROLE_WEIGHTS[role] for role in by_role])
                by_name = grouped(by_role[role], lambda call: call.name)
                call = rng.choice(rng.choice(list(by_name.values())))
                wants_two = role != "policy" and rng.random() < 0.3
                calls.append(with_another_option(call, self.calls, rng) if wants_two else call)
        groups = [[name for name in group if name in self.settings] for group in SETTINGS]
        chosen = [rng.choice(group) for group in groups if group and rng.random() < 0.12]
        methods = ("fit", rng.choice(METHODS))
        return self._program(calls, chosen, methods)

    @property
    def not_compared(self) -> Sequence[str]:
        if self.framework.backend != "tensorflow":
            return ()
        return (
            "What `fit` does with a layer that draws random numbers: each replica has its own.",
            "What `fit` does with a BatchNormalization that is not synchronized, but for its "
            "moving mean: each replica normalises by its own rows.",
            "The value of a loss that pairs the rows of a batch: each replica pairs its own.",
        )

    def _program(
        self, calls: Sequence[ListedCall], chosen: Sequence[str], methods: Sequence[str]
    ) -> KerasProgram:
        if not RESUMING.keys().isdisjoint(chosen):
            methods = [
                "fit"
            ]  # a fault of the first `fit` then shows where it does without resuming
        in_order = tuple(method for method in METHODS if method in methods)
        backend = self.framework.backend
        return KerasProgram(self.devices, tuple(calls), backend, tuple(chosen), in_order)


def _of_first_pass(calls: Sequence[ListedCall]) -> Iterator[ListedCall]:
    """Yields the calls, with a class's regularizers in one and its constraints in another.

    The options of a class that is slow to trace are left to the combinations.
    """

    def kind(call: ListedCall) -> object:
        found = re.match(r"\w+_(regularizer|constraint)=", "".join(call.options))
        return (call.name, found[1]) if found else call

    for alike in grouped(calls, kind).values():
        if not (alike[0].options and "slow" in alike[0].traits):
            yield alike[0].with_options([option for call in alike for option in call.options])


def _worth_trying_with(call: ListedCall) -> Iterator[str]:
    """Yields the settings for which the call's class has code of its own."""
    is_switch = all(option.endswith(("=True", "=False")) for option in call.options)
    if "takes-mask" in call.traits and is_switch and call.inputs[0].startswith("5,4"):
        yield "pooled mask"
    if call.role in ("loss", "metric"):
        yield from ("sample_weight", "even mask")
    if call.role == "optimizer" and not call.options:
        yield from RESUMING if call.short_name == "Adam" else ["resumed on one device"]
    if call.role == "initializer" and not call.options:
        yield "ModelParallel"
    if call.role == "policy" and "float16" in call.template:
        yield "huge last row"


def _fits(call: ListedCall, chosen: Sequence[ListedCall]) -> bool:
    """Whether one model can have `call` beside `chosen`. A second layer must fit the first."""
    for other in chosen:
        if {call.role, other.role} == {"initializer", "layer"}:
            return False  # the layer may take the place of the one that is initialised
        if call.role == other.role == "layer":
            first, second = (c.inputs[0].partition(":") for c in (other, call))
            is_alike = first[0].count(",") + (first[2] == "tokens") == second[0].count(",")
            return is_alike and second[2] in ("", "attends", "pair")
        if {call.role, other.role} <= {"loss", "metric"} and call.inputs != other.inputs:
            return False
        if call.role == other.role != "metric":
            return False
    return True
