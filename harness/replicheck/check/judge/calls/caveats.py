"""What a call does on several devices as it is written, and not as it was compared."""

from collections.abc import Iterator
from typing import Literal

from replicheck.check.judge.calls.findings import CallPlace
from replicheck.check.judge.calls.series import paired
from replicheck.check.judge.calls.values import PhaseValues, names_in
from replicheck.judge.arrays import finite, norm, relative_error
from replicheck.judge.difference_text import ON_ONE_DEVICE
from replicheck.judge.tolerance import RTOL
from replicheck.model.difference import Difference
from replicheck.model.finding import Finding
from replicheck.model.trace import ValueKind

_SYNCHRONISE = (
    "use BatchNormalization(synchronized=True), or LayerNormalization or GroupNormalization"
)
_OWN_SEED = (
    "draw with tf.random and no seed, as in tf.nn.dropout(x, rate), which gives each replica "
    "its own numbers"
)
# A gradient that overflows is the loss scale's business, as long as the step is then skipped.
_MUST_BE_FINITE: tuple[Literal["update", "state", "slots", "logs"], ...] = (
    "update",
    "state",
    "slots",
    "logs",
)
_CHANGED_BY_BATCH_NORM: dict[ValueKind, str] = {"gradient": "the gradient", "logs": "the logs"}


def not_finite_as_written(place: CallPlace, values: PhaseValues) -> Iterator[Finding]:
    """A value that BatchNorm on each replica, or the script's own loss scale, makes NaN."""
    for kind in _MUST_BE_FINITE:
        written = values.steps(kind, "as-written")
        for step, pairs in paired(written, values.steps(kind), names_in(written)).items():
            for name, (value, _) in pairs.items():
                if not finite(value):
                    yield place.of_difference(
                        Difference("nonfinite", name, kind, step), ON_ONE_DEVICE
                    )
                    return


def batch_norm(place: CallPlace, values: PhaseValues) -> Iterator[Finding]:
    """Measures the first step against the same step with the statistics of the global batch."""
    if not (place.call and place.call.has_batch_norm):
        return
    for kind, name in _CHANGED_BY_BATCH_NORM.items():
        if (found := _measured(values, kind)) and found["error"] > RTOL:
            text = (
                "BatchNormalization takes its statistics from each replica's rows alone, which "
                f"changes {name} by {_percent(found['error'])}"
            )
            yield place.finding("batch-norm", text, remedy=_SYNCHRONISE, **found)
            break
    if (found := _measured(values, "state")) and found["error"] > RTOL:
        text = (
            "BatchNormalization's moving statistics follow each replica's rows, and the first "
            f"replica's are saved; their change in one step is off by {_percent(found['error'])}"
        )
        case = "moving_mean_first_replica"
        yield place.finding("moving-statistics", text, remedy=_SYNCHRONISE, case=case, **found)


def repeated_draws(place: CallPlace, of_keras: bool) -> Iterator[Finding]:
    """The layers that drew the same for two replicas: Keras's own, or the script's."""
    ops = place.call.random_ops if place.call and not place.call.is_functional else ()
    layers = [op.name for op in ops if op.is_keras == of_keras]
    if layers:
        others = " and others draw" if layers[1:] else " draws"
        text = (
            f"{layers[0]}{others} the same random numbers on every replica, so a batch gets "
            f"1/{place.devices} as many different ones"
        )
        case = "dropout_masks_repeat" if of_keras else None
        more = {"path": layers[0], "ratio": 1 / place.devices, "remedy": _OWN_SEED, "case": case}
        yield place.finding("repeated-draws", text, None, **more)


def _measured(values: PhaseValues, kind: ValueKind) -> dict[str, float] | None:
    written, compared = values.first(kind, "as-written"), values.first(kind)
    pairs = [(written[name], compared[name]) for name in compared if name in written]
    sizes = [norm(side) for side in zip(*pairs, strict=True)]
    if not (sizes and all(0 < size < float("inf") for size in sizes)):
        return None
    return {"error": float(f"{relative_error(*pairs):.6g}"), "ratio": round(sizes[0] / sizes[1], 6)}


def _percent(share: float) -> str:
    return f"{share * 100:.3g}%"
