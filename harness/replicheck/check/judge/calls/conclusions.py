"""Says what the comparison of one call showed: what agreed, what differed, and what is open."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from replicheck.check.judge.calls.findings import CallPlace
from replicheck.check.judge.calls.phase import PhaseComparison, ValueGroup
from replicheck.check.judge.calls.values import names_in
from replicheck.judge.difference_text import Against, listed
from replicheck.judge.tolerance import CAP
from replicheck.model.difference import Difference
from replicheck.model.finding import Finding
from replicheck.model.trace import TRAINING, CheckedCall
from replicheck.support.grouping import grouped

_PLURALS = {
    "gradient": "gradients",
    "update": "updates",
    "slots": "optimizer state",
    "state": "non-trainable weights",
    "metrics": "metric variables",
}
_FIXED_SHAPES = (
    "its shapes are fixed to a batch that grows with the devices, and its results are not those of "
    "one device on one shard; give it one global batch size"
)


@dataclass
class Conclusions:
    """What the comparison of some calls has shown."""

    findings: list[Finding] = field(default_factory=list)
    caveats: list[Finding] = field(default_factory=list)
    agreed: list[str] = field(default_factory=list)
    inconclusive: list[str] = field(default_factory=list)  # any such reason rules out a pass
    not_compared: list[str] = field(default_factory=list)  # these are only listed
    for_the_job: set[str] = field(default_factory=set)  # the reasons that real steps can settle
    excused: dict[str, Finding] = field(default_factory=dict)  # by the reason that each has become
    agreeing_calls: list[CheckedCall] = field(default_factory=list)
    does_not_repeat: bool = False  # two runs on one device differ
    other_random_numbers: bool = False  # values differ, where the random numbers do
    unpaired_logs: list[str] = field(default_factory=list)  # that only one of two stacks has
    largest: float = 0.0  # among the differences that were taken for rounding

    def leave_to_the_job(self, reason: str) -> None:
        """Rules out a pass, unless the job as it is written trains the same weights."""
        self.inconclusive.append(reason)
        self.for_the_job.add(reason)


@dataclass(frozen=True)
class ComparedPhase:
    place: CallPlace
    comparison: PhaseComparison
    against: Against
    other_random_numbers: str | None = (
        None  # why the two runs could not be made to compute the same
    )
    left_out: Sequence[str] = ()  # results that are each replica's own
    has_own_gradients: bool = False
    partial_sums: Sequence[str] = ()  # variables in which the replicas' parts add up as they should
    has_other_rows: bool = False  # a run could take only as many as its own batch has
    uses_partial_sums: bool = False  # of another step. A replay gives all replicas the first part
    is_in_part: bool = False  # it is of other batches, on which not all results can be compared

    @property
    def differs(self) -> bool:
        return any(part.differences for part in self.comparison.compared)

    @property
    def agrees(self) -> bool:
        return not self.differs and any(map(_could_differ, self.comparison.compared))

    @property
    def has_unclear_growth(self) -> bool:
        return any(part.growth == "unclear" for part in self.comparison.compared)

    def add_to(self, concluded: Conclusions) -> None:
        place, parts = self.place, self.comparison.compared
        if self.has_other_rows:
            kind = self.comparison.gradient.kind if place.phase in TRAINING else "logs"
            finding = place.finding(kind, _FIXED_SHAPES, 0)
            concluded.inconclusive.append(finding.text)
            concluded.excused[finding.text] = finding
            return
        wrong = [part for part in parts if part.differences]
        noisy = [part for part in parts if not part.differences and self._is_noisy(part)]
        right = [part for part in parts if not part.differences and not self._is_noisy(part)]
        self._add_differences(concluded, wrong)
        for kind, alike in grouped(noisy, lambda part: part.kind).items():
            names = f" ({listed([name for part in alike for name in part.names])})"
            (
                concluded.inconclusive
                if kind == self.comparison.gradient.kind
                else concluded.not_compared
            ).append(
                f"the {_PLURALS.get(kind, kind)} of {place.title}{names}: a change in the weights' "
                f"last bit moves them too far for a comparison"
            )
        right = [part for part in right if _could_differ(part)]
        kinds = (self.comparison.gradient.kind, "update", "state")
        changes = (part for part in (*right, *noisy) if part.kind in kinds)
        if place.phase in TRAINING and not wrong and not any(changes):
            concluded.inconclusive.append(f"{place.title} {self._why_nothing}")
        elif right := [part for part in right if part.kind not in {p.kind for p in wrong}]:
            self._add_agreement(concluded, right)
        if self.partial_sums:
            names = listed(self.partial_sums)
            concluded.leave_to_the_job(f"in {place.title}, each replica keeps a part of {names}")
        if self.has_own_gradients:
            concluded.leave_to_the_job(
                f"{place.title} returns each replica's own gradient, and what combines them was "
                "not compared; do that in the step, or record the result"
            )
        concluded.not_compared += self._not_compared()
        concluded.unpaired_logs += sorted(
            self.comparison.unpaired_logs - {*concluded.unpaired_logs}
        )

    def _add_differences(self, concluded: Conclusions, wrong: Sequence[ValueGroup]) -> None:
        """Adds them in the order of their steps, so that a cause comes before its effects."""
        found = [(difference, part) for part in wrong for difference in part.differences]
        excused: set[str] = set()  # one of each kind is enough
        for difference, part in sorted(found, key=lambda pair: pair[0].step or 0):
            finding = self.place.of_difference(difference, self.against)
            if self.uses_partial_sums:
                concluded.leave_to_the_job(
                    f"{self.place.title} cannot be replayed: each replica has its own part of a sum"
                )
            elif excuse := self._excuse(part, difference):
                if self.other_random_numbers:
                    concluded.other_random_numbers = True
                if part.kind not in excused:
                    excused.add(part.kind)
                    concluded.inconclusive.append(f"{finding.text}, but {excuse}")
                    concluded.excused[concluded.inconclusive[-1]] = finding
            else:
                concluded.findings.append(finding)

    def _is_noisy(self, part: ValueGroup) -> bool:
        return _largest(part) > (self.comparison.noise.rtol or CAP)

    def _excuse(self, part: ValueGroup, difference: Difference) -> str | None:
        if difference.kind != "nonfinite" and self.comparison.expected.call.miscounts_devices:
            return (
                "it starts only on several devices, and a constant such as a division by their "
                "number does not follow the run on one; let it take the devices that it finds"
            )
        if difference.kind in ("nonfinite", "shape"):
            return None
        if self.other_random_numbers:
            return self.other_random_numbers
        if "unclear" in (part.growth, self.comparison.gradient.growth):
            return (
                "its batch grows with the devices, and its loss is neither a mean nor a sum over "
                "the rows; give it one global batch size"
            )
        return None

    @property
    def _why_nothing(self) -> str:
        gradients = self.comparison.expected.first("gradient")
        if gradients and not self.comparison.gradient.series.pairs:
            return "has a gradient that is not finite on one device"
        if gradients and self.place.call and self.place.call.is_functional:
            return "has a gradient of zeros, and so nothing that could differ"
        if self.comparison.expected.call.is_functional and self.comparison.expected.steps("update"):
            return "changes its weights too little for a comparison; raise the learning rate"
        return "captured nothing: no gradient reached an optimizer, and no weight changed"

    def _add_agreement(self, concluded: Conclusions, right: Sequence[ValueGroup]) -> None:
        assert self.place.call
        batch_sizes, steps = self.comparison.batch_sizes, dict[str, set[int]]()
        for part in right:
            own = {step for step in part.series.pairs if step < len(batch_sizes)}
            steps[part.kind] = steps.get(part.kind, own) & own
        clauses = []
        for extent, kinds in grouped(steps, lambda kind: _extent(steps[kind], batch_sizes)).items():
            clauses.append(", ".join(_PLURALS.get(kind, kind) for kind in kinds) + extent)
        concluded.agreed.append(f"{self.place.title}: {'; '.join(clauses)}")
        concluded.agreeing_calls.append(self.place.call)
        concluded.largest = max(concluded.largest, *map(_largest, right))

    def _not_compared(self) -> Iterator[str]:
        comparison, title = self.comparison, self.place.title
        gradients = comparison.expected.steps("gradient")
        moved = {name for named in gradients.values() for name in named if named[name].any()}
        if moved and (zero := [name for name in names_in(gradients) if name not in moved]):
            yield f"in {title}, weights whose gradient was zero: {listed(zero)}"
        rounded = moved & comparison.rounded_weights
        if names := [name for name in names_in(gradients) if name in rounded]:
            yield f"in {title}, the updates of gradients that are mostly rounding: {listed(names)}"
        derived = f"the updates and the optimizer state of {title}"
        if not comparison.rates_agree:
            yield f"{derived}: its learning rate differs between the runs"
        if comparison.gradient.growth != "none":
            yield f"{derived}: its loss depends on a batch size that grows with the devices"
        if names := list(comparison.flipped_counts):
            yield f"in {title}, counts that rounding moved by a prediction: {listed(names)}"
        if self.is_in_part:
            yield f"in {title}, the results that follow the number or the order of its rows"
        if self.left_out:
            yield f"in {title}, results that are each replica's own: {listed(self.left_out)}"
        if lost := comparison.not_finite:
            yield f"in {title}, what is not finite on one device: {listed(lost)}"


def _extent(steps: set[int], batch_sizes: Sequence[int]) -> str:
    words = f", on {len(steps)} batch{'es' * (len(steps) > 1)}" if steps else ""
    if len(batch_sizes) - 1 in steps and batch_sizes[-1] < batch_sizes[0]:
        words += f", the last of {batch_sizes[-1]} row{'s' * (batch_sizes[-1] > 1)}"
    return words


def _largest(part: ValueGroup) -> float:
    return max(part.series.errors.values())


def _could_differ(part: ValueGroup) -> bool:
    return any(
        expected.any() for pairs in part.series.pairs.values() for _, expected in pairs.values()
    )
