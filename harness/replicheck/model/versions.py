"""Package names and version ranges, as `requires`, `when` and the record use them."""

from collections.abc import Mapping
from itertools import product
from typing import Annotated

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from pydantic import AfterValidator

from replicheck.support.tomlfile import FieldError

_TENSORFLOW_BUILDS = {"tensorflow-cpu", "tensorflow-gpu", "tf-nightly", "tf-nightly-cpu"}


def package_name(name: str) -> str:
    """The normalised name of a package. Every build of TensorFlow is `tensorflow`."""
    canonical = canonicalize_name(name)
    return "tensorflow" if canonical in _TENSORFLOW_BUILDS else canonical


def alternatives(text: str) -> list[str]:
    """Splits a range such as `>=2.13,<3 || >=3.5`, which leaves out the releases between."""
    return [part.strip() for part in text.split("||")]


def _range(text: str) -> str:
    for part in alternatives(text):
        try:
            specifiers = SpecifierSet(part)
        except InvalidSpecifier:
            specifiers = None
        if specifiers is None or (text.strip() and not part):
            hint = 'write one like ">=2.1,<2.4" or "==2.1.4"'
            raise ValueError(f'"{text}" is not a version range; {hint}')
        if specifiers.is_unsatisfiable():
            raise ValueError(f'no version lies in "{part}"')
    return text


def _by_package_name(ranges: dict[str, str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for name, text in ranges.items():
        if package_name(name) in named:
            raise FieldError(name, f"names {package_name(name)} a second time")
        named[package_name(name)] = text
    return named


Range = Annotated[str, AfterValidator(_range)]
Ranges = Annotated[dict[str, Range], AfterValidator(_by_package_name)]


def unmet(ranges: Mapping[str, str], packages: Mapping[str, str]) -> str | None:
    """Why `packages` lie outside `ranges`, or None if they lie inside."""
    for name, text in ranges.items():
        if name not in packages:
            return f"needs {name}{text}, which the stack lacks"
        parts = map(SpecifierSet, alternatives(text))
        if not any(part.contains(packages[name], prereleases=True) for part in parts):
            return f"needs {name}{text}, and the stack has {packages[name]}"
    return None


def can_hold_together(*all_ranges: Mapping[str, str]) -> bool:
    """Whether some set of versions lies inside all of the ranges."""
    names = {name for ranges in all_ranges for name in ranges}
    choices = (product(*(alternatives(r.get(name, "")) for r in all_ranges)) for name in names)
    return not any(
        all(SpecifierSet(",".join(parts)).is_unsatisfiable() for parts in own) for own in choices
    )
