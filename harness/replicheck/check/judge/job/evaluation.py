"""Compares the rows that two runs of a job evaluate."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from replicheck.check.judge.job import labels, unseen_rows
from replicheck.check.judge.job.pair import JobConclusions, Pair, Place, counted
from replicheck.check.judge.job.timeline import BLANK, EvalCall, Timeline, TrainingStep, rows_of
from replicheck.model.finding import Cause, Finding
from replicheck.model.trace import RealFunction

_CLEARLY_FEWER = 0.2  # of the rows, where only their number can be compared

Rounds = dict[tuple[str, int], list[EvalCall]]  # by the function's title and the round's number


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
    if not own:
        count = sum(call.call.size for call in other)
        return RowChanges(count, count, are_others=bool(other))
    rows = [rows_of([call.call for call in calls]) for calls in (own, other)]
    if rows[0] is None or rows[1] is None or not other:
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
    titles = _evaluating(pair)
    own, other = (_rounds(run, titles) for run in (pair.several, pair.fewer))
    found = [(own[key][0].function, changes(own[key], other[key])) for key in own if key in other]
    if other and _never_evaluates(pair, other):
        calls = next(iter(other.values()))
        found = [(calls[0].function, changes([], calls))]
    lacking = {(function.title, rows): function for function, rows in found if rows.dropped}
    for (title, rows), function in lacking.items():
        if not _are_counted_elsewhere(pair, rows):
            concluded.findings.append(_finding(pair, function, rows))
            return
        line = f"{counted(rows.dropped, 'row')} that {title} never gets, but a result counts"
        concluded.open["evaluation rows"] = line
    as_batches = partial(_as_batches, titles)
    if any(rows.are_others for _, rows in found) and labels.compare(pair, as_batches, concluded):
        return
    if same := [rows.expected for _, rows in found if not (rows.are_others or lacking)]:
        concluded.agree("evaluation rows", f"no evaluation row is lost, of {max(same)}")
    elif found:
        line = f"the rows of {found[0][0].title}: they depend on the devices"
        concluded.open.setdefault("evaluation rows", line)
    unmatched = (title for title, _ in other if (title, 0) not in own)
    if pair.several.came_to_its_end and (title_alone := next(unmatched, None)):
        line = f"the rows of {title_alone}: it is called only {pair.there}"
        concluded.open.setdefault("evaluation rows", line)


def places_of(function: RealFunction) -> list[Place]:
    return [("call", function.call_source)]


def _finding(pair: Pair, function: RealFunction, rows: RowChanges) -> Finding:
    text = f"{function.title} never gets {rows.dropped} of the {rows.expected} rows that "
    text += f"it has {pair.there}" + f", and gets {rows.extra}" * bool(rows.repeated)
    more = {"ratio": 1 - rows.dropped / rows.expected, "phase": "evaluation"}
    cause: Cause = "same-rows" if rows.repeated >= rows.dropped else "dropped-rows"
    return pair.finding("batch", cause, text, *places_of(function), **more)


def _never_evaluates(pair: Pair, expected: Rounds) -> bool:
    """Whether the job ends with no evaluation, though it has come to where the other run has one.

    With a batch that grows, it may take too few steps for one that comes every so many steps.
    """
    several, steps = pair.several, [calls[0].steps for calls in expected.values()]
    is_due = min(steps) <= len(several.training) or max(steps) == len(pair.fewer.training)
    functions = (function for process in several.processes for function in process.functions)
    return is_due and several.is_whole and all(function.trains for function in functions)


def _are_counted_elsewhere(pair: Pair, rows: RowChanges) -> bool:
    return unseen_rows.are_counted(
        pair, rows.dropped, rows.expected, lambda *calls: changes(*calls).dropped == rows.dropped
    )


def _evaluating(pair: Pair) -> set[str]:
    """The functions that evaluate, by title.

    One that gets new rows with every training step prepares or scores that step's batch.
    """
    runs = (pair.several, pair.fewer)
    titles = {f.title for run in runs for process in run.processes for f in process.functions}
    rounds = [_rounds(run, titles) for run in runs]

    def is_rare(title: str) -> bool:
        last = ((title, max(len(run.training), 3) - 1) for run in runs)
        return not any(key in own for key, own in zip(last, rounds, strict=True))

    def keeps_its_rows(title: str) -> bool:
        first, second = (rounds[1].get((title, number), []) for number in (0, 1))
        rows = changes(second, first)
        return rows == RowChanges(rows.expected)

    return {title for title in titles if is_rare(title) or keeps_its_rows(title)}


def _as_batches(titles: set[str], run: Timeline) -> labels.Batches:
    rounds = _rounds(run, titles).values()
    return [TrainingStep(calls[0].function, [call.call for call in calls]) for calls in rounds]


def _rounds(run: Timeline, titles: set[str]) -> Rounds:
    """Groups each function's calls between two training steps, and numbers those groups."""
    rounds: Rounds = {}
    counts: Counter[str] = Counter()
    for steps, calls in sorted(run.evaluations.items()):
        if steps < len(run.training) or run.came_to_its_end:
            for call in calls:
                title = call.function.title
                rounds.setdefault((title, counts[title]), []).append(call)
            counts.update({call.function.title for call in calls})
    return {key: calls for key, calls in rounds.items() if key[0] in titles}
