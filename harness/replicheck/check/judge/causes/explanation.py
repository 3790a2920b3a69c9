"""Gives each finding of a run its cause, its line and the usual fix."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

from replicheck.check.judge.calls.batch_growth import BatchGrowth
from replicheck.check.judge.calls.findings import place_fields
from replicheck.check.judge.calls.functional import rate_ratio
from replicheck.check.judge.calls.replica_parts import combined
from replicheck.check.judge.calls.values import RunValues
from replicheck.check.judge.causes.advice import FOR_A_SPLIT_MODEL, usual_fix
from replicheck.check.judge.causes.divergence import Divergence
from replicheck.check.judge.causes.replays import Replays
from replicheck.judge.difference_text import subject
from replicheck.model.difference import Part
from replicheck.model.finding import Cause, Finding, Located
from replicheck.model.outcome import Evidence
from replicheck.model.trace import CheckedCall, SourceLine, ValueKind

_BY_KIND: dict[str, Cause] = {
    "raises": "raises",
    "crashes": "raises",
    "hangs": "hangs",
    "repeated-draws": "repeated-draws",
    "drift": "not-reduced",
    "batch-norm": "per-shard",
    "moving-statistics": "not-reduced",
}
_FROM_THE_GRADIENT = ("gradient", "update", "slots")
_SMALLEST_FACTOR = 1e-6  # below it, the values have vanished


@dataclass(frozen=True)
class Explanation:
    evidence: Evidence
    reference: Evidence
    folder: Path  # a file inside it is named from there
    # The controls that replayed the batch: on the most devices that differ, and on one.
    several: Evidence | None = None
    one: Evidence | None = None

    def of_all(self, findings: list[Finding]) -> list[Finding]:
        drifting = {f.call for f in findings if f.kind == "drift" and f.how is None and f.path}
        return [self._explained(finding, finding.call in drifting) for finding in findings]

    def needs_random_numbers(self, finding: Finding) -> bool:
        """Whether values differ only because some row got other random numbers after all."""
        is_replayed = finding.how and _call_in(self.several, finding)
        return bool(is_replayed and self._replays(finding).needs_random_numbers(finding))

    def by_moving_rows(self, finding: Finding) -> Finding | None:
        """Proves a difference that has an excuse, if it matters which replica has a row."""
        is_replayed = _call_in(self.several, finding)
        if not (change := is_replayed and self._replays(finding).change_across_shards(finding)):
            return None
        place, colon, _ = finding.text.partition(": ")
        what = subject(cast(Part, finding.kind), finding.path)
        text = f"{place}{colon}{what} changes by {change:.2%} when rows move to other replicas"
        cause = self._replays(finding).cause_of_change(finding)
        return self._explained(finding.model_copy(update={"text": text}), False, cause)

    def _explained(self, finding: Finding, has_drift: bool, known: Cause | None = None) -> Finding:
        call, cause = _call_in(self.evidence, finding), known or self._cause(finding)
        if cause == "unknown" and has_drift and finding.kind in _FROM_THE_GRADIENT:
            cause = "not-reduced"
        trace = self.evidence.trace
        is_compiled_loss = "scalar-loss" in trace.traits and not (call and call.is_loop)
        fix = finding.remedy or usual_fix(cause, finding.kind, self._is_jax, is_compiled_loss)
        divergence = self._divergence(finding, _call_in(self.several, finding))
        if cause == "scale" and divergence and divergence.is_tensor_parallel:
            fix = FOR_A_SPLIT_MODEL if divergence.scale() else fix
        fields: dict[str, object] = {"cause": cause, "remedy": fix}
        places = ((how, source) for how, source in self._places(finding, cause, call) if source)
        located, source = next(places, (None, None))
        if source and located:
            fields |= place_fields(source, located, self.folder)
        return finding.model_copy(update=fields)

    def _cause(self, finding: Finding) -> Cause:
        call = _call_in(self.evidence, finding)
        phase = call and call.phases.get(finding.phase)
        is_uneven = bool(finding.rows and finding.rows % finding.devices)
        if finding.kind == "raises" and not finding.rows:
            is_uneven = any(rows % finding.devices for rows in self._next_batches)
        if finding.kind in _BY_KIND:
            return (
                "uneven-batch" if is_uneven and finding.kind == "raises" else _BY_KIND[finding.kind]
            )
        if call and call.has_unsplit_batch:
            return "not-split"
        if phase and is_uneven and finding.step:  # and the steps before it agreed
            return "uneven-batch"
        cause: Cause = "unknown"
        if replayed := _call_in(self.several, finding):
            cause = self._replays(finding).cause(finding, self._suspected(finding, replayed))
        is_of_many = finding.kind in ("value", *_FROM_THE_GRADIENT)
        if cause == "unknown" and is_of_many and finding.how == "scaled":
            return "scale" if abs(finding.ratio or 0) > _SMALLEST_FACTOR else cause
        return cause

    def _suspected(self, finding: Finding, call: CheckedCall) -> Cause:
        if self._diverging_line(finding, "scale", call):
            return "scale"
        is_gradient = finding.kind in _FROM_THE_GRADIENT
        is_clipped = any(finding.step in steps for steps in call.clipping.values())
        if is_gradient and (is_clipped or self._diverging_line(finding, "per-shard", call)):
            return "per-shard"
        return "unknown"

    @property
    def _next_batches(self) -> Iterator[int]:
        """The sizes that a loop's steps get on one device, in the calls that did not come here."""
        made = {call.id: call.count - (not call.has_ended) for call in self.evidence.trace.calls}
        for call in self.reference.trace.calls:
            if call.id in made or not made:
                yield call.own_batch_sizes.get(made.get(call.id, 0) + 1, 0)

    def _replays(self, finding: Finding) -> Replays:
        assert finding.call
        own, other = (_call_in(run, finding) for run in (self.several, self.reference))
        several, one, alone = (v.of_phase(finding.call, finding.phase) for v in self._values)
        factor = 1.0
        if own and other and finding.phase in own.phases and finding.phase in other.phases:
            growth = BatchGrowth(alone, own.phases[finding.phase], other.phases[finding.phase])
            kind = cast(ValueKind, finding.kind)
            names = [finding.path] if finding.path else list(alone.first(kind))
            factor = growth.factor if growth.of(kind, names) == "with the rows" else 1
        if own and own.is_functional and finding.kind == "update":
            weight = finding.path or next(iter(alone.first("update")))
            factor *= rate_ratio(several, alone, finding.step or 0, weight)
        several = combined(several, one, self._devices).actual
        is_explicit = bool(own and own.graph and any(op.kind == "shard" for op in own.graph.ops))
        return Replays(
            several, one, self._devices, factor, is_partitioned=self._is_jax and not is_explicit
        )

    @property
    def _is_jax(self) -> bool:
        return (self.evidence.trace.framework or "").endswith("jax")

    @cached_property
    def _values(self) -> list[RunValues]:
        runs = (self.several, self.one, self.reference)
        return [RunValues(run or self.reference) for run in runs]

    @property
    def _devices(self) -> int:
        return len(self.several.outcome.devices_found or ()) if self.several else 1

    def _places(
        self, finding: Finding, cause: Cause, call: CheckedCall | None
    ) -> Iterator[tuple[Located, SourceLine | None]]:
        """The lines that may be named, from the most exact."""
        if finding.kind == "raises":
            raised = self.evidence.trace.raised_source
            is_the_call = call and raised == call.call_source
            yield "operation", None if is_the_call or (call and not call.ends_script) else raised
        if call is None:
            recorded = (self.one or self.reference).trace.record_sources
            names = (n for n in recorded if f"{finding.path}/".startswith(f"{n}/"))
            yield "call", recorded.get(next(names, ""))
            return
        replayed = _call_in(self.several, finding) or call
        if cause == "not-split":
            yield "call", call.call_source
        if finding.kind == "repeated-draws":
            yield (
                "operation",
                next((op.source for op in call.random_ops if op.name == finding.path), None),
            )
        yield "operation", self._diverging_line(finding, cause, replayed)
        is_gradient = finding.kind in _FROM_THE_GRADIENT
        if is_gradient and cause == "per-shard" and any(call.clipping.values()):
            yield "choice", replayed.optimizer_source
        yield "function", replayed.step_source
        if cause == "scale" and "scalar-loss" in self.evidence.trace.traits:
            yield "choice", replayed.compile_source
        yield "call", call.call_source

    def _diverging_line(
        self, finding: Finding, cause: Cause, call: CheckedCall
    ) -> SourceLine | None:
        divergence = self._divergence(finding, call)
        is_named = call.graph and finding.path in call.graph.results
        is_traced = is_named or finding.kind in _FROM_THE_GRADIENT or cause == "per-shard"
        if not (divergence and is_traced):
            return None
        finders = {
            "scale": divergence.scale,
            "per-shard": divergence.per_shard,
            "not-reduced": divergence.not_reduced,
        }
        return finders[cause]() if cause in finders else None

    def _divergence(self, finding: Finding, call: CheckedCall | None) -> Divergence | None:
        alone = _call_in(self.one, finding)
        if not (call and call.graph and alone and alone.graph) or finding.phase != call.method:
            return None
        return Divergence(call.graph, alone.graph, self._devices, finding.path)


def _call_in(run: Evidence | None, finding: Finding) -> CheckedCall | None:
    return run.trace.call(finding.call) if run else None
