"""Package names and version ranges, as `requires`, `when` and the record use them."""

from collections.abc import Mapping
from typing import Annotated

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from pydantic import AfterValidator

from replicheck.catalog.tomlfile import FieldError

_TENSORFLOW_BUILDS = {"tensorflow-cpu", "tensorflow-gpu", "tf-nightly", "tf-nightly-cpu"}


def package_name(name: str) -> str:
    canonical = canonicalize_name(name)
    return "tensorflow" if canonical in _TENSORFLOW_BUILDS else canonical


def _checked(ranges: dict[str, str]) -> dict[str, str]:
    checked: dict[str, str] = {}
    for name, text in ranges.items():
        try:
            specifiers = SpecifierSet(text)
        except InvalidSpecifier:
            raise FieldError(
                name, f'"{text}" is not a version range; write one like ">=2.1,<2.4" or "==2.1.4"'
            ) from None
        if specifiers.is_unsatisfiable():
            raise FieldError(name, f'no version lies in "{text}"')
        if package_name(name) in checked:
            raise FieldError(name, f"names {package_name(name)} a second time")
        checked[package_name(name)] = text
    return checked


Ranges = Annotated[dict[str, str], AfterValidator(_checked)]


def unmet(ranges: Mapping[str, str], packages: Mapping[str, str]) -> str | None:
    """Why `packages` lie outside `ranges`, or None if they lie inside."""
    for name, text in ranges.items():
        if name not in packages:
            return f"needs {name}{text}, which the stack lacks"
        if not SpecifierSet(text).contains(packages[name], prereleases=True):
            return f"needs {name}{text}, and the stack has {packages[name]}"
    return None


def can_hold_together(*all_ranges: Mapping[str, str]) -> bool:
    """Whether some set of versions lies inside all of the ranges."""
    names = {name for ranges in all_ranges for name in ranges}
    return not any(
        SpecifierSet(",".join(r.get(name, "") for r in all_ranges)).is_unsatisfiable()
        for name in names
    )
