"""The cases of the suite that explain a finding in a user's script.

A case is named only if its symptom was seen, and all that it needs to happen.
"""

import re
from collections.abc import Sequence

from replicheck.catalog.case import Case
from replicheck.judge.arrays import is_device_count
from replicheck.model.cell import Cell
from replicheck.model.expectation import Diverges, Hangs, Raises, Symptom
from replicheck.model.finding import Finding
from replicheck.model.frameworks import FRAMEWORKS
from replicheck.model.outcome import Evidence
from replicheck.model.trace import Trace
from replicheck.model.versions import unmet
from replicheck.search.error_matching import ErrorFinder
from replicheck.search.paste import Paste

# The tags that name something a script can be seen to use.
TRAITS = frozenset(
    {
        "averaged-loss",
        "clipping",
        "grad-in-shard-map",
        "loss-scaling",
        "scalar-loss",
        "uneven-batch",
    }
)
# These act on the gradient after the loss is computed, so they cannot explain a wrong loss.
_AFTER_THE_LOSS = frozenset({"clipping", "loss-scaling"})
_END_OF_LOG = 20000  # characters


def matching_cases(
    cell: Cell, evidence: Evidence, findings: Sequence[Finding], cases: Sequence[Case]
) -> list[str]:
    """The names of the cases that show one of these findings, on this stack and these devices."""
    packages = cell.stack.packages
    outcome, trace = evidence.outcome, evidence.trace
    # A run that hangs has reported no versions.
    imported = {
        *(outcome.versions or ()),
        *(FRAMEWORKS[trace.framework].packages if trace.framework else ()),
    }
    # Logs that differ beside a wrong gradient say nothing of their own.
    causes = [
        f for f in findings if f.kind in ("gradient", "value") or f.how in (None, "nonfinite")
    ]
    traits = [_traits(trace, finding, findings, cell.devices) for finding in causes]
    return [
        case.name
        for case in cases
        if not unmet(case.requires, packages)
        and (case.spec.processes == 1 or len(trace.processes) > 1)
        and set(case.framework.packages) <= imported
        and any(
            (
                TRAITS.intersection(case.spec.tags) <= own
                or _is_verbatim(expectation.symptom, evidence)
            )
            and expectation.variant.startswith("repro")
            and expectation.covers(expectation.variant, cell.devices, cell.device_kind, packages)
            and _shows(expectation.symptom, case, evidence, finding)
            for finding, own in zip(causes, traits, strict=True)
            for expectation in case.spec.expect
        )
    ]


def _is_verbatim(symptom: Symptom, evidence: Evidence) -> bool:
    """Whether the script raised the case's very error, which says more than any trait."""
    return isinstance(symptom, Raises) and bool(re.search(symptom.match, evidence.outcome.message))


def _traits(trace: Trace, finding: Finding, findings: Sequence[Finding], devices: int) -> set[str]:
    """What the script used, in the step of the finding."""
    traits = set(trace.traits)
    if finding.rows and finding.rows % devices:
        traits.add("uneven-batch")
    for call in trace.calls:
        if call.id == finding.call and any(finding.step in s for s in call.clipping.values()):
            traits.add("clipping")
    place = (finding.call, finding.phase, finding.step)
    if any((f.call, f.phase, f.step, f.kind, f.path) == (*place, "logs", "loss") for f in findings):
        traits -= _AFTER_THE_LOSS
    return traits


def _has_error_of(case: Case, evidence: Evidence, finding: Finding) -> bool:
    """Whether it has the case's error with other names in it, and the cause shows too."""
    text = f"{evidence.log[-_END_OF_LOG:]}\n{finding.text}\n{evidence.outcome.message}"
    match = ErrorFinder(Paste(text)).best_match(case) if case.spec.search.errors else None
    return bool(match and (match.unconfirmed is None or _uses_all_of(case, evidence.trace)))


def _uses_all_of(case: Case, trace: Trace) -> bool:
    return bool(case.spec.uses) and set(case.spec.uses) <= set(trace.names)


def _shows(symptom: Symptom, case: Case, evidence: Evidence, finding: Finding) -> bool:
    """Whether the finding is this symptom of the case."""
    outcome = evidence.outcome
    match symptom:
        case Raises() if finding.kind == "raises":
            same_type = symptom.type.rpartition(".")[2] == outcome.type
            is_same = _is_verbatim(symptom, evidence)
            return same_type and (is_same or _has_error_of(case, evidence, finding))
        case Hangs() if finding.kind == "hangs":
            is_alike = case.spec.framework == evidence.trace.framework
            return is_alike and _uses_all_of(case, evidence.trace)
        case Diverges() if finding.how and outcome.script:
            # Many causes give the same wrong numbers, so those alone name no case.
            if case.spec.framework != outcome.script.framework or TRAITS.isdisjoint(case.spec.tags):
                return False
            if symptom.nonfinite:
                return finding.how == "nonfinite"
            is_count = finding.how == "scaled" and is_device_count(
                finding.ratio or 0, finding.devices
            )
            is_wrong_number = finding.how in ("scaled", "off", "nonzero")
            return is_wrong_number and is_count == (symptom.ratio == "devices")
    return False  # a signal is too little to go on
