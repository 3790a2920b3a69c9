"""Compares the rows that two runs of a job evaluate."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from replicheck.check.judge.job import labels
from replicheck.check.judge.job.pair import JobConclusions, Pair, Place, counted
from replicheck.check.judge.job.timeline import BLANK, EvalCall, Timeline, TrainingStep, rows_of
from replicheck.model.finding import Cause
from replicheck.model.trace import RealFunction

_CLEARLY_FEWER = 0.2  # of the rows, where only their number can be compared


@dataclass(frozen=True)
class RowChanges:
    """How the rows of some calls differ from those in the other run."""

    expected: int = 0
    dropped: int = 0
    repeated: int = 0
    padded: int = 0  # blank rows more, or fewer
    are_others: bool = False  # it has new rows, or unknown ones, so its results may differ

    @property
    def extra(self) -> str:
        """The added rows in words, or nothing."""
        parts = [f"{counted(self.repeated, 'row')} twice"] if self.repeated else []
        parts += [f"{counted(abs(self.padded), 'row')} of padding"] if self.padded else []
        return " and ".join(parts)


def changes(own: Sequence[EvalCall], other: Sequence[EvalCall]) -> RowChanges:
    rows = [rows_of([call.call for call in calls]) for calls in (own, other)]
    if rows[0] is None or rows[1] is None or bool(own) != bool(other):
        return RowChanges(are_others=True)
    seen, expected = Counter(rows[0].tolist()), Counter(rows[1].tolist())
    padded = seen.pop(BLANK, 0) - expected.pop(BLANK, 0)
    if not seen.keys() <= expected.keys():  # as when each batch is padded to its longest row
        fewer = expected.total() - seen.total()
        lost = fewer if fewer >= _CLEARLY_FEWER * expected.total() else 0
        return RowChanges(expected.total(), lost, are_others=True)
    lost = sum(count for row, count in expected.items() if row not in seen)
    repeated = sum(abs(count - expected[row]) for row, count in seen.items())
    return RowChanges(expected.total(), lost, repeated, padded)


def compare(pair: Pair, concluded: JobConclusions) -> None:
    """Finds dropped rows and wrong labels. Added rows may be masked, as only results can show."""
    own, other = _rounds(pair.several), _rounds(pair.fewer)
    found = [(own[key], changes(own[key], other[key])) for key in own if key in other]
    for calls, rows in found:
        function = calls[0].function
        if rows.dropped:
            text = f"{function.title} never gets {rows.dropped} of the {rows.expected} rows that "
            text += f"it has {pair.there}" + f", and gets {rows.extra}" * bool(rows.repeated)
            more = {"ratio": 1 - rows.dropped / rows.expected, "phase": "evaluation"}
            cause: Cause = "same-rows" if rows.repeated >= rows.dropped else "dropped-rows"
            concluded.findings.append(
                pair.finding("batch", cause, text, *places_of(function), **more)
            )
            return
    if any(rows.are_others for _, rows in found) and labels.compare(pair, _as_batches, concluded):
        return
    if same := [rows.expected for _, rows in found if not rows.are_others]:
        concluded.agree("evaluation rows", f"no evaluation row is lost, of {max(same)}")
    elif found:
        line = f"the rows of {found[0][0][0].function.title}: they depend on the devices"
        concluded.open["evaluation rows"] = line


def places_of(function: RealFunction) -> list[Place]:
    return [("call", function.call_source)]


def _as_batches(run: Timeline) -> labels.Batches:
    rounds = _rounds(run).values()
    return [TrainingStep(calls[0].function, [call.call for call in calls]) for calls in rounds]


def _rounds(run: Timeline) -> dict[tuple[str, int], list[EvalCall]]:
    """Groups each function's calls between two training steps, and numbers those groups."""
    rounds: dict[tuple[str, int], list[EvalCall]] = {}
    counts: Counter[str] = Counter()
    for steps, calls in sorted(run.evaluations.items()):
        if steps < len(run.training) or run.came_to_its_end:
            for call in calls:
                title = call.function.title
                rounds.setdefault((title, counts[title]), []).append(call)
            counts.update({call.function.title for call in calls})
    # One that comes before every training step prepares its batch.
    is_evaluation = {title: n < max(len(run.training), 3) for title, n in counts.items()}
    return {key: calls for key, calls in rounds.items() if is_evaluation[key[0]]}
