"""Reads a TOML file into a model, with errors that name the file and the field."""

import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from replicheck.support.errors import BadInput, unknown_name
from replicheck.support.paths import display_path

MAX_BYTES = 256 * 1024


class FieldError(ValueError):
    """Raised by a table's validator to blame one of the table's fields."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(problem)
        self.field = field


class Table(BaseModel):
    """A TOML table that refuses keys it does not know."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        if not isinstance(data, dict):
            raise ValueError(f"must be a table with the keys {', '.join(keys)}")
        for key in data:
            if key not in keys:
                raise FieldError(key, unknown_name("key", key, keys))
        return data


def one_of(what: str, choices: Iterable[str]) -> BeforeValidator:
    """A validator that refuses any other value, and names the nearest choice."""
    valid = tuple(choices)

    def check(value: object) -> object:
        if value not in valid:
            raise ValueError(unknown_name(what, value, valid))
        return value

    return BeforeValidator(check)


def _known_format(value: object) -> object:
    if type(value) is not int or value != 1:
        raise ValueError(f"is {value!r}, but this release of replicheck reads `format = 1`")
    return value


Format = Annotated[Literal[1], BeforeValidator(_known_format)]
M = TypeVar("M", bound=BaseModel)


def read(path: Path, model: type[M]) -> M:
    """Reads and validates the file, or raises BadInput."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BadInput(
                f"{display_path(path)}: is larger than the limit of {MAX_BYTES // 1024} KiB"
            )
        return model.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise BadInput(f"{display_path(path)}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise BadInput(f"{display_path(path)}: is not UTF-8 ({error}); save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f"{display_path(path)}: is not valid TOML: {error}") from None
    except ValidationError as error:
        raise BadInput(f"{display_path(path)}: {first_problem(error)}") from None


def first_problem(error: ValidationError) -> str:
    """Describes the first of pydantic's errors as `field: problem`."""
    problem = error.errors()[0]
    location = list(problem["loc"])
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, FieldError):
        location.append(cause.field)
    if problem["type"] == "missing":
        text = "is missing"
    elif problem["type"] == "tuple_type":
        text = f"must be a list in square brackets, not {problem['input']!r}"
    elif problem["type"] == "too_short":
        text = "has too few items"
    elif isinstance(cause, ValueError):
        text = str(cause)
    elif location:
        text = f"{problem['msg'].removeprefix('Input ')}, not {problem['input']!r}"
    else:
        text = problem["msg"]
    return f"{_dotted(location)}: {text}" if location else text


def _dotted(location: Sequence[int | str]) -> str:
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in location).lstrip(".")
