"""Pairs the calls of two runs of a script, and compares each pair."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from replicheck.judge.difference_text import ON_ONE_DEVICE, Against
from replicheck.judge.error_messages import one_line
from replicheck.judge.job import caveats, replica_faults
from replicheck.judge.job.batch_growth import BatchGrowth
from replicheck.judge.job.call import ComparedPhase, Shown
from replicheck.judge.job.findings import Place
from replicheck.judge.job.functional import FunctionalComparison
from replicheck.judge.job.noise import Noise
from replicheck.judge.job.phase import PhaseComparison
from replicheck.judge.job.replica_parts import combined
from replicheck.judge.job.values import JobValues
from replicheck.judge.tolerance import RTOL
from replicheck.model.outcome import Evidence
from replicheck.model.script_notes import TRAINING, Call

_OTHER_DRAWS = "the runs could not be given the same random numbers"
_OTHER_STATISTICS = "BatchNormalization could be synchronised on only one of the stacks"
_LAST_BATCH = {
    "not reached": "the data is too long to read to its end, and its length is not known",
    "left out": "its size depends on the number of devices",
}


@dataclass(frozen=True)
class JobComparison:
    seen: Evidence
    wanted: Evidence
    devices: int = 1  # of `seen`, over those of `wanted`
    rtol: float | None = None
    against: Against = ON_ONE_DEVICE
    # Only between two stacks: their runs on one device, which measured the noise.
    references: Sequence[Evidence] = ()

    @cached_property
    def phases(self) -> list[ComparedPhase]:
        """Each phase of the calls that ended in both runs."""
        return [
            self._compared(own, other, phase)
            for own, other in self._pairs
            if own.has_ended and other.has_ended and (own.phases or not own.name)
            for phase in own.phases or [own.method]
            if phase in other.phases or not own.phases
        ]

    @cached_property
    def shown(self) -> Shown:
        shown = Shown()
        for phase in self.phases:
            phase.add_to(shown)
            if self.devices > 1:
                self._add_as_written(shown, phase)
        self._add_failures(shown)
        self._add_unpaired(shown)
        self._add_not_replayed(shown)
        shown.gaps += self._not_exercised()
        return shown

    @cached_property
    def _pairs(self) -> list[tuple[Call, Call]]:
        wanted = {call.id: call for call in self.wanted.notes.calls}
        return [(call, wanted[call.id]) for call in self.seen.notes.calls if call.id in wanted]

    @cached_property
    def _values(self) -> list[JobValues]:
        return [JobValues(run) for run in (self.seen, self.wanted, *self.references)]

    def _compared(self, own: Call, other: Call, phase: str) -> ComparedPhase:
        seen, wanted, *alone = (values.of_phase(own.id, phase) for values in self._values)
        noise = Noise(alone or [wanted], max(own.least_noise, other.least_noise), self.rtol)
        unlike = _OTHER_DRAWS if self._draws_differ(own, other) else None
        if self.references and own.has_fixed_statistics != other.has_fixed_statistics:
            plain = (seen if own.has_fixed_statistics else wanted).by_pass("own-statistics")
            if plain is None:
                unlike = _OTHER_STATISTICS
            else:
                seen, wanted = (plain, wanted) if own.has_fixed_statistics else (seen, plain)
        rows, growth = own.phases[phase].rows if own.phases else (), None
        if own.phases and rows != other.phases[phase].rows:  # it left out the last batch
            rows = min(rows, other.phases[phase].rows, key=len)
            seen, wanted = seen.before(len(rows)), wanted.before(len(rows))
        rtol = self.rtol or max(RTOL, 10 * noise.least)
        parts = combined(seen, wanted, self.devices, own.reductions, rtol)
        seen, wanted = parts.seen, parts.wanted
        if own.phases:
            growth = BatchGrowth(wanted, own.phases[phase], other.phases[phase])
        kind = FunctionalComparison if own.is_functional else PhaseComparison
        comparison = kind(seen, wanted, noise, self.devices, rows, growth, bool(alone))
        place = Place(self.devices, own, phase)
        return ComparedPhase(
            place, comparison, self.against, unlike, parts.left_out, parts.has_gradients
        )

    def _draws_differ(self, own: Call, other: Call) -> bool:
        if "own" in (own.draws, other.draws):
            return len({run.outcome.draws for run in self.references}) > 1
        return own.draws != other.draws or own.draws == "unmatched"

    def _add_as_written(self, shown: Shown, phase: ComparedPhase) -> None:
        place, values = phase.place, phase.comparison.seen
        assert place.call
        if place.phase != place.call.method:
            return
        shown.findings += replica_faults.drift(place, phase.comparison)
        shown.findings += replica_faults.repeated_draws(place, phase.comparison)
        shown.findings += caveats.not_finite_as_written(place, values)
        for found, add_to in (
            (caveats.repeated_draws(place, of_keras=False), shown.findings),
            (caveats.batch_norm(place, values), shown.caveats),
            (caveats.repeated_draws(place, of_keras=True), shown.caveats),
        ):
            add_to += [new for new in found if all(new.kind != old.kind for old in add_to)]

    def _add_failures(self, shown: Shown) -> None:
        """Errors that did not end the script: those that it caught, and one that was avoided."""
        for own, other in self._pairs:
            place = Place(self.devices, own, own.at[0] if own.at else own.method)
            if (
                own.refused
                and self.devices > 1
                and not any(f.remedy for f in shown.findings if f.kind == "raises")
            ):
                text = f"under a strategy, Keras first calls the model, which raises {own.refused}"
                shown.findings.insert(
                    0, place.finding("raises", text, remedy="give the model a call()")
                )
            if own.error and other.has_ended and not own.ends_script:
                text = f"raised {_briefly(own.error)}; {self.against.place} it does not"
                shown.findings.append(place.finding("raises", text, own.at and own.at[1]))
            elif other.error and not (other.ends_script or self.references):
                open_list = shown.doubts if own.method in TRAINING else shown.gaps
                open_list.append(f"{own.title} raised on one device: {_briefly(other.error)}")

    def _add_unpaired(self, shown: Shown) -> None:
        paired = {own.id for own, _ in self._pairs}
        for call in (*self.seen.notes.calls, *self.wanted.notes.calls):
            if call.id not in paired:
                if any(run.outcome.kind != "returned" for run in (self.seen, self.wanted)):
                    shown.gaps.append(f"{call.title}: a run failed before it")
                    continue
                is_cut = self.seen.notes.was_ended or self.wanted.notes.was_ended
                is_first = not any(own.method in TRAINING for own, _ in self._pairs)
                matters = call.method in TRAINING and (is_first or not is_cut)
                (shown.doubts if matters else shown.gaps).append(
                    f"{call.title}: only one of the two runs came to it"
                )

    def _add_not_replayed(self, shown: Shown) -> None:
        for pair in self._pairs:
            for call, where in zip(pair, ("here", self.against.place), strict=True):
                if call.not_replayed:
                    matters = call.replay_raised or (call.method in TRAINING and not call.phases)
                    what = "its later batches" if call.phases else "its batch"
                    (shown.doubts if matters else shown.gaps).append(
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
