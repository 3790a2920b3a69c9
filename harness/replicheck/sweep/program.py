"""What a release offers, and the programs that are made of it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeVar

from pydantic import BaseModel

T = TypeVar("T")

Role = Literal[
    "operation", "layer", "loss", "metric", "optimizer", "schedule", "policy", "initializer"
]
# The relative size of one rounding. In half precision, each device rounds its own partial results.
FLOAT32_ROUNDING = 2.0**-22
_HALF_ROUNDING = {"bfloat16": 2.0**-9, "float16": 2.0**-12}


class ListedCall(BaseModel, frozen=True):
    """One way to call an operation or to make a class, as the probe's `_sweep/` listed it."""

    name: str
    role: Role
    template: str  # Python code, in which `...)` takes the keyword arguments
    inputs: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()  # NAME=VALUE, for what it cannot do without
    options: tuple[str, ...] = ()  # NAME=VALUE, for what is being tried
    traits: tuple[str, ...] = ()
    primitives: tuple[str, ...] = ()  # of JAX: those that move data along an axis
    result_rank: int = 0
    setup: str = ""  # the imports and functions that the template needs

    @property
    def code(self) -> str:
        keywords = {word.partition("=")[0]: word for word in (*self.arguments, *self.options)}
        code = self.template.replace("...)", ", ".join(keywords.values()) + ")")
        return code.replace(", )", ")")

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    def with_options(self, options: Sequence[str]) -> "ListedCall":
        return self.model_copy(update={"options": tuple(dict.fromkeys(options))})


class Listing(BaseModel):
    """The operations or the classes of a release."""

    names: list[str]  # those that compute on arrays
    left_out: dict[str, str]  # why each other one does not
    calls: list[ListedCall]
    lacking: dict[str, str] = {}  # why the stack cannot run a library or a setting


@dataclass(frozen=True)
class Program(ABC):
    """A small program, which must give the same values on one device and on `devices`."""

    devices: int
    calls: tuple[ListedCall, ...]

    @abstractmethod
    def source(self) -> str:
        """Returns a module whose `run(devices, random)` returns arrays by name.

        All its random numbers come from `random`, a NumPy `RandomState`. An array's name is
        PART/REST, and failures are grouped by PART.
        """

    @abstractmethod
    def simpler(self) -> Iterator["Program"]:
        """Yields the programs that are one step simpler, the biggest steps first."""

    @property
    @abstractmethod
    def settings(self) -> Sequence[str]:
        """The program's transformations, kinds of data and ways to train."""

    @abstractmethod
    def trigger(self, is_scaled: bool) -> frozenset[str]:
        """Returns the features that every program which fails for this one's cause would share."""

    @property
    def processes(self) -> int:
        """How many share the devices. Several each call `join`, which the source then has."""
        return 1

    @property
    def on_one_device(self) -> "Program":
        """The program without its sharding, so that equal runs on one device are made only once."""
        return self

    @property
    def without_splitting(self) -> "Program | None":
        """The same computation with nothing split among the devices, if there is such a thing."""
        return None

    @property
    def uses_framework_rng(self) -> bool:
        """Whether the framework's own random numbers reach its values."""
        return False

    @property
    def expects_nan(self) -> bool:
        """Whether a result that is not finite is the defined one, and so has to be matched."""
        return False

    @cached_property
    def ingredients(self) -> frozenset[str]:
        """The calls, options and settings. A program contains any other with a subset of them."""
        words = [f"{call.template} {call.inputs}" for call in self.calls]
        words += (f"{call.name}: {option}" for call in self.calls for option in call.options)
        return frozenset([*words, *self.settings])

    @property
    def features(self) -> list[str]:
        words = [word for call in self.calls for word in (call.name, *call.options)]
        return list(dict.fromkeys([*words, *self.settings]))

    @property
    def title(self) -> str:
        return ", ".join([*(call.code for call in self.calls), *self.settings]) or "a plain model"

    @property
    def rounding(self) -> float:
        words = " ".join([self.title, *(trait for call in self.calls for trait in call.traits)])
        return next((r for name, r in _HALF_ROUNDING.items() if name in words), FLOAT32_ROUNDING)

    @property
    def can_run_eagerly(self) -> bool:
        return False


def each_left_out(items: tuple[T, ...]) -> Iterator[tuple[T, ...]]:
    """Yields the items without the first, without the second, and so on."""
    for index in range(len(items)):
        yield (*items[:index], *items[index + 1 :])


def with_fewer_options(calls: tuple[ListedCall, ...]) -> Iterator[tuple[ListedCall, ...]]:
    """Yields the calls with one option left out, for each option."""
    for index, call in enumerate(calls):
        # A policy's option only repeats which one it is.
        for options in each_left_out(call.options if call.role != "policy" else ()):
            yield (*calls[:index], call.with_options(options), *calls[index + 1 :])
