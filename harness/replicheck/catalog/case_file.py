"""The format of `case.toml`."""

import re
from itertools import combinations
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, StrictInt, model_validator

from replicheck.model.expectation import DeviceCounts, Expectation, Number, Pattern
from replicheck.model.frameworks import FRAMEWORKS
from replicheck.model.versions import Ranges, can_hold_together
from replicheck.support.errors import unknown_name
from replicheck.support.tomlfile import FieldError, Format, Table, one_of

Kind = Literal["bug", "trap", "intended", "guard"]
MAX_PROCESSES = 8


def _has_words(text: str) -> str:
    if len(re.findall("[A-Za-z]", text)) < 8:
        raise ValueError(f'"{text}" would be found in any log; quote more of the message')
    return text


class PastedError(Table):
    """An error as it stands in other people's logs.

    Where other causes give the same text, `only_if` says in words what makes it this case's
    error, and `shown_by` finds that in a log.
    """

    text: Annotated[str, AfterValidator(_has_words)]
    context: Pattern | None = None
    only_if: Annotated[str, Field(min_length=1)] | None = None
    shown_by: Pattern | None = None
    red_herring: Annotated[str, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _says_what_is_shown(self) -> Self:
        if self.shown_by and not self.only_if:
            raise FieldError("only_if", "is missing; say in words what shown_by looks for")
        return self


class SearchHints(Table):
    """How people describe a case. Each item of `needs` lists phrases, and a query must have one."""

    words: str = ""
    needs: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    errors: tuple[PastedError, ...] = ()


class CaseFile(Table):
    """The top-level table of case.toml."""

    format: Format
    title: Annotated[str, Field(min_length=1)]
    sources: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    kind: Annotated[Kind, one_of("kind", get_args(Kind))]
    framework: Annotated[str, one_of("framework", FRAMEWORKS)]
    requires: Ranges = Field(default_factory=dict)
    uses: tuple[Annotated[str, Field(pattern=r"^[\w* ]*\w[\w* ]*$")], ...] = ()
    stacks: Annotated[tuple[str, ...], Field(min_length=1)]
    devices: DeviceCounts | None = None
    processes: Annotated[StrictInt, Field(ge=1, le=MAX_PROCESSES)] = 1
    deadline: Annotated[Number, Field(gt=0, le=86400)] = 120
    rtol: Annotated[Number, Field(ge=0, lt=1)] | None = None
    atol: Annotated[Number, Field(ge=0)] | None = None
    tolerance_reason: str = ""
    one_device_reason: str = ""
    expect: tuple[Expectation, ...] = ()
    sweep: tuple[Pattern, ...] = ()
    search: SearchHints = Field(default_factory=SearchHints)

    @model_validator(mode="after")
    def _tolerance_has_a_reason(self) -> Self:
        if (self.rtol is not None or self.atol is not None) and not self.tolerance_reason.strip():
            raise FieldError("tolerance_reason", "is missing; say why rtol or atol is overridden")
        return self

    @model_validator(mode="after")
    def _expectations_can_apply(self) -> Self:
        if self.kind == "guard" and self.expect:
            raise FieldError("expect", "a guard expects no failure; choose another kind")
        for i, expectation in enumerate(self.expect):
            for name in expectation.when.keys() - self.requires.keys():
                problem = unknown_name("package", name, self.requires)
                raise FieldError(f"expect[{i}].when.{name}", f"must be in requires: {problem}")
            if not can_hold_together(expectation.when, self.requires):
                raise FieldError(f"expect[{i}].when", "lies outside requires, so it never applies")
            for count in expectation.devices or ():
                if self.devices and count not in self.devices:
                    problem = f"has {count}, but the case allows only {list(self.devices)}"
                    raise FieldError(f"expect[{i}].devices", problem)
        for (i, first), (j, second) in combinations(enumerate(self.expect), 2):
            if first.overlaps(second):
                problem = f"overlaps expect[{i}]; tell them apart by devices, device_kind or when"
                raise FieldError(f"expect[{j}]", problem)
        return self
