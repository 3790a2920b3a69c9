"""Pairs the calls of two runs of a script, and compares each pair."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from replicheck.check.judge.calls import caveats, other_batches, replica_faults
from replicheck.check.judge.calls.batch_growth import BatchGrowth
from replicheck.check.judge.calls.conclusions import ComparedPhase, Conclusions
from replicheck.check.judge.calls.findings import CallPlace
from replicheck.check.judge.calls.functional import FunctionalComparison
from replicheck.check.judge.calls.noise import Noise
from replicheck.check.judge.calls.phase import PhaseComparison
from replicheck.check.judge.calls.replica_parts import combined
from replicheck.check.judge.calls.rounding_rules import replica_mean_limit
from replicheck.check.judge.calls.values import RunValues
from replicheck.judge.difference_text import ON_ONE_DEVICE, Against
from replicheck.judge.error_messages import one_line
from replicheck.model.outcome import Evidence
from replicheck.model.trace import CheckedCall

_OTHER_RANDOM_NUMBERS = "the runs could not be given the same random numbers"
_OTHER_STATISTICS = "BatchNormalization could be synchronised on only one of the stacks"
_LAST_BATCH = {
    "not reached": "the data is too long to read to its end, and its length is not known",
    "left out": "its size depends on the number of devices",
}


@dataclass(frozen=True)
class CallComparison:
    actual: Evidence
    expected: Evidence
    devices: int = 1  # of `actual`, over those of `expected`
    rtol: float | None = None
    against: Against = ON_ONE_DEVICE
    # Only between two stacks: their runs on one device, which measured the noise.
    references: Sequence[Evidence] = ()
    replayed: Evidence | None = None  # the control that has run `actual` with other batches

    @cached_property
    def phases(self) -> list[ComparedPhase]:
        """Each phase of the calls that ended in both runs."""
        phases = [
            self._compared(own, other, phase)
            for own, other in self._pairs
            if own.has_ended and other.has_ended and (own.phases or not own.is_loop)
            for phase in own.phases or [own.method]
            if phase in other.phases or not own.phases
        ]
        sums = {name for phase in phases for name in phase.partial_sums}
        return [
            replace(phase, uses_partial_sums=True)
            if sums.intersection(phase.comparison.actual.names("state")) - {*phase.partial_sums}
            else phase
            for phase in phases
        ]

    @cached_property
    def concluded(self) -> Conclusions:
        concluded = Conclusions()
        for phase in self.phases:
            self._settled(phase).add_to(concluded)
            if self.devices > 1:
                self._add_as_written(concluded, phase)
        self._add_failures(concluded)
        self._add_unpaired(concluded)
        self._add_not_replayed(concluded)
        concluded.not_compared += self._not_exercised()
        return concluded

    @cached_property
    def _pairs(self) -> list[tuple[CheckedCall, CheckedCall]]:
        expected = {call.id: call for call in self.expected.trace.calls}
        return [
            (call, expected[call.id]) for call in self.actual.trace.calls if call.id in expected
        ]

    @cached_property
    def _values(self) -> list[RunValues]:
        return [RunValues(run) for run in (self.actual, self.expected, *self.references)]

    def _compared(self, own: CheckedCall, other: CheckedCall, phase: str) -> ComparedPhase:
        actual, expected, *alone = (values.of_phase(own.id, phase) for values in self._values)
        noise = Noise(alone or [expected], max(own.least_noise, other.least_noise), self.rtol)
        unlike = _OTHER_RANDOM_NUMBERS if self._random_numbers_differ(own, other) else None
        if self.references and own.has_fixed_statistics != other.has_fixed_statistics:
            plain = (actual if own.has_fixed_statistics else expected).comparing("own-statistics")
            if plain is None:
                unlike = _OTHER_STATISTICS
            else:
                actual, expected = (
                    (plain, expected) if own.has_fixed_statistics else (actual, plain)
                )
        batch_sizes, growth = own.phases[phase].batch_sizes if own.phases else (), None
        if (
            own.phases and batch_sizes != other.phases[phase].batch_sizes
        ):  # it left out the last batch
            batch_sizes = min(batch_sizes, other.phases[phase].batch_sizes, key=len)
            actual, expected = actual.before(len(batch_sizes)), expected.before(len(batch_sizes))
        rtol = self.rtol or replica_mean_limit(noise.least)
        parts = combined(actual, expected, self.devices, rtol)
        actual, expected = parts.actual, parts.expected
        if own.phases:
            growth = BatchGrowth(expected, own.phases[phase], other.phases[phase])
        kind = FunctionalComparison if own.is_functional else PhaseComparison
        comparison = kind(actual, expected, noise, self.devices, batch_sizes, growth, bool(alone))
        place = CallPlace(self.devices, own, phase)
        of_replicas = (parts.left_out, parts.has_gradients, parts.partial_sums)
        has_other_rows = own.rows_taken != other.rows_taken
        return ComparedPhase(place, comparison, self.against, unlike, *of_replicas, has_other_rows)

    def _settled(self, phase: ComparedPhase) -> ComparedPhase:
        if not (self.replayed and phase.place.call):
            return phase
        again = RunValues(self.replayed).of_phase(phase.place.call.id, phase.place.phase)
        return other_batches.settled(phase, again)

    def _random_numbers_differ(self, own: CheckedCall, other: CheckedCall) -> bool:
        if "own" in (own.random_layout, other.random_layout):
            return len({run.outcome.draws for run in self.references}) > 1
        return own.random_layout != other.random_layout or own.random_layout == "unmatched"

    def _add_as_written(self, concluded: Conclusions, phase: ComparedPhase) -> None:
        place, values = phase.place, phase.comparison.actual
        assert place.call
        if place.phase != place.call.method:
            return
        if place.call.has_alike_shards and place.call.trains:
            concluded.inconclusive.append(
                f"{place.title} draws its batch itself, so all shards had the same one, and what "
                "it computes on each shard could not be checked; give it the batch as an argument"
            )
        concluded.findings += replica_faults.drift(place, phase.comparison)
        concluded.findings += replica_faults.repeated_draws(place, phase.comparison)
        concluded.findings += caveats.not_finite_as_written(place, values)
        for found, add_to in (
            (caveats.repeated_draws(place, of_keras=False), concluded.findings),
            (caveats.batch_norm(place, values), concluded.caveats),
            (caveats.repeated_draws(place, of_keras=True), concluded.caveats),
        ):
            add_to += [new for new in found if all(new.kind != old.kind for old in add_to)]

    def _add_failures(self, concluded: Conclusions) -> None:
        """Errors that did not end the script: those that it caught, and one that was avoided."""
        for own, other in self._pairs:
            place = CallPlace(self.devices, own, own.at[0] if own.at else own.method)
            if (
                own.build_error
                and self.devices > 1
                and not any(f.remedy for f in concluded.findings if f.kind == "raises")
            ):
                text = (
                    f"under a strategy, Keras first calls the model, which raises {own.build_error}"
                )
                concluded.findings.insert(
                    0, place.finding("raises", text, remedy="give the model a call()")
                )
            if own.error and other.has_ended and not own.ends_script:
                text = f"raised {_briefly(own.error)}; {self.against.place} it does not"
                concluded.findings.append(place.finding("raises", text, own.at and own.at[1]))
            elif other.error and not (other.ends_script or self.references):
                open_list = concluded.inconclusive if own.trains else concluded.not_compared
                open_list.append(f"{own.title} raised on one device: {_briefly(other.error)}")

    def _add_unpaired(self, concluded: Conclusions) -> None:
        paired = {own.id for own, _ in self._pairs}
        for call in (*self.actual.trace.calls, *self.expected.trace.calls):
            if call.id not in paired:
                if any(run.outcome.kind != "returned" for run in (self.actual, self.expected)):
                    concluded.not_compared.append(f"{call.title}: a run failed before it")
                    continue
                is_cut = self.actual.trace.was_ended or self.expected.trace.was_ended
                is_first = not any(own.trains for own, _ in self._pairs)
                matters = call.trains and (is_first or not is_cut)
                (concluded.inconclusive if matters else concluded.not_compared).append(
                    f"{call.title}: only one of the two runs came to it"
                )

    def _add_not_replayed(self, concluded: Conclusions) -> None:
        for pair in self._pairs:
            for call, where in zip(pair, ("here", self.against.place), strict=True):
                if call.not_replayed:
                    matters = call.replay_raised or (call.trains and not call.phases)
                    what = "its later batches" if call.phases else "its batch"
                    (concluded.leave_to_the_job if matters else concluded.not_compared.append)(
                        f"{call.title} could not be given {what} {where}: "
                        f"{one_line(call.not_replayed)}"
                    )

    def _not_exercised(self) -> Iterator[str]:
        for own, other in self._pairs:
            if own.phases and not own.is_distributed:
                yield f"{own.title} on several devices: its model is not distributed"
            for name, phase in own.phases.items():
                if why := _LAST_BATCH.get(phase.last_batch):
                    yield f"the last batch of {own.title_of(name)}: {why}"
            # By the run on one device: a bug may make it fire on several alone.
            for limit, steps in other.clipping.items():
                if not steps and not own.clipping.get(limit):
                    yield f"{limit}: it never fired in {own.title}"


def _briefly(error: str) -> str:
    kind, colon, message = error.partition(": ")
    return kind + colon + one_line(message)
