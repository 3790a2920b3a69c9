"""A program of the Keras suites: a small model that is trained, evaluated and asked to predict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from replicheck.sweep import keras_source
from replicheck.sweep.program import ListedCall, Program, Role, each_left_out, with_fewer_options

METHODS = ("predict", "evaluate", "fit")  # in this order, so that a wrong step spoils no other
# Several ways to ask for one thing.
_SAME_THING = {
    "mask_zero=True": "mask",
    "ignore_class=0": "mask",
    "last batch of one row": "uneven last batch",
    "clipnorm=0.05": "gradient clipping",
    "clipvalue=0.02": "gradient clipping",
    "global_clipnorm=0.05": "gradient clipping",
}


@dataclass(frozen=True)
class KerasProgram(Program):
    backend: str = "tensorflow"
    chosen: tuple[str, ...] = ()  # of keras_source.SETTINGS
    methods: tuple[str, ...] = METHODS

    def source(self) -> str:
        return keras_source.source(self)

    def simpler(self) -> Iterator["KerasProgram"]:
        yield from (replace(self, calls=calls) for calls in each_left_out(self.calls))
        yield from (replace(self, chosen=fewer) for fewer in each_left_out(self.chosen))
        yield from (replace(self, calls=calls) for calls in with_fewer_options(self.calls))
        if len(self.methods) > 1:
            yield from (replace(self, methods=(method,)) for method in self.methods)

    @property
    def settings(self) -> Sequence[str]:
        return self.chosen

    def trigger(self, is_scaled: bool) -> frozenset[str]:
        """Returns the program's settings, and each call's options or else its class.

        If the values are off by the device count, a call's role takes the place of its class.
        """
        words = list(self.chosen)
        for call in self.calls:
            words += call.options or [f"a {call.role}" if is_scaled else call.name]
        return frozenset(_SAME_THING.get(word, word) for word in words)

    @property
    def title(self) -> str:
        return f"{super().title}, in {' and '.join(self.methods)}"

    @property
    def uses_framework_rng(self) -> bool:
        options = (option for call in self.calls for option in call.options)
        has_dropout = any(option.partition("=")[0].endswith("dropout") for option in options)
        return has_dropout or any("draws" in call.traits for call in self.calls)

    @property
    def trains_per_replica(self) -> bool:
        """Whether, by design, each replica trains in a way that one device cannot repeat."""
        return self.backend == "tensorflow" and (
            self.uses_framework_rng or self.has_batch_statistics
        )

    @property
    def has_batch_statistics(self) -> bool:
        """Whether a layer normalises with the statistics of its own replica's examples."""
        return any(
            call.short_name == "BatchNormalization" and "synchronized=True" not in call.options
            for call in self.calls
        )

    @property
    def loss_is_per_replica(self) -> bool:
        """Whether the loss pairs up examples, which a replica does only among its own."""
        return self.backend == "tensorflow" and any(c.inputs == ("pairs",) for c in self.calls)

    def of_role(self, role: Role) -> list[ListedCall]:
        return [call for call in self.calls if call.role == role]
