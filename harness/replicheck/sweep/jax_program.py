"""A program of the `jax` suite: a chain of operations on sharded arrays, under transformations."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from replicheck.sweep import jax_source
from replicheck.sweep.program import Program, each_left_out, with_fewer_options

# The kinds of input that are themselves an edge value, and so may be a part of a cause.
_EDGES = ("nan", "ties", "past", "negative", "wild")


TWO_PROCESSES = "two processes"


@dataclass(frozen=True)
class JaxProgram(Program):
    transforms: tuple[str, ...] = ()  # from the inside out; all are under `jit`
    layouts: tuple[str, ...] = ("rows",)  # of the inputs, the last one for all that follow
    result_layout: str | None = None
    sides: tuple[int, int] | None = None  # R and C, unless they are the usual ones
    dtype: str = "float32"
    is_explicit: bool = False  # the mesh's axes are a part of each array's type
    has_two_processes: bool = False

    def source(self) -> str:
        return jax_source.source(self)

    def simpler(self) -> Iterator["JaxProgram"]:
        if len(self.calls) > 1:
            yield from (replace(self, calls=calls) for calls in each_left_out(self.calls))
        yield from (replace(self, transforms=fewer) for fewer in each_left_out(self.transforms))
        plainer = [
            replace(self, has_two_processes=False),
            replace(self, is_explicit=False),
            replace(self, dtype="float32"),
            *(replace(self, calls=calls) for calls in with_fewer_options(self.calls)),
            replace(self, sides=None),
            replace(self, result_layout=None),
            replace(self, layouts=self.layouts[:1]),
        ]
        yield from (program for program in plainer if program != self)

    @property
    def shape(self) -> tuple[int, int]:
        return self.sides or (2 * self.devices, 3 * self.devices)

    @property
    def settings(self) -> Sequence[str]:
        words = [f"jax.{name}" if name != "scan" else "jax.lax.scan" for name in self.transforms]
        if self.dtype != "float32":
            words.append(f"dtype={self.dtype}")
        if self.is_explicit:
            words.append("AxisType.Explicit")
        if any(side % self.devices for side in self.shape):
            words.append("uneven shape")
        if self.has_two_processes:
            words.append(TWO_PROCESSES)
        return words

    @property
    def processes(self) -> int:
        return 1 + self.has_two_processes

    @property
    def uses_framework_rng(self) -> bool:
        return self.has_trait("draws")

    @property
    def can_run_eagerly(self) -> bool:
        return not self.has_two_processes

    def has_trait(self, trait: str) -> bool:
        return any(trait in call.traits for call in self.calls)

    def trigger(self, is_scaled: bool) -> frozenset[str]:
        """Returns the program's primitives and settings.

        `min` counts as `max`, and every cumulative operation as `cumsum`, since XLA shards them
        alike.
        """
        words = []
        for call in self.calls:
            names = (re.sub("^cum.*", "cumsum", p).replace("min", "max") for p in call.primitives)
            words += list(names) or [call.name]
        words += (f"{kind} input" for kind in _EDGES if kind in self._kinds)
        return frozenset([*words, *self.settings])

    @property
    def on_one_device(self) -> "JaxProgram":
        return replace(self, layouts=("whole",), result_layout=None)

    @property
    def without_splitting(self) -> "JaxProgram | None":
        is_split_by_hand = self.has_collective or "shard_map" in self.transforms
        is_split_by_hand |= self.has_two_processes or self.has_trait("outside-jit")
        return None if is_split_by_hand else self.on_one_device

    @property
    def has_collective(self) -> bool:
        return self.has_trait("collective")

    @property
    def expects_nan(self) -> bool:
        is_asked_for = "nan" in self._kinds or "fill" in self.calls[0].code
        return is_asked_for and len(self.calls) == 1 and "grad" not in self.transforms

    @property
    def title(self) -> str:
        edges = [f"{kind} input" for kind in _EDGES if kind in self._kinds]
        return ", ".join([super().title, *edges])

    @property
    def _kinds(self) -> set[str]:
        return {form.partition(":")[2] for form in jax_source.input_forms(self).values()}
