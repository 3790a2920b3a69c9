"""Solves a stack again with some of its releases replaced."""

import contextlib
import hashlib
import re
import threading
from collections.abc import Mapping

from packaging.requirements import Requirement

from replicheck.model.frameworks import FRAMEWORK_PACKAGES
from replicheck.model.lock import Lock, read_lock, write_lock
from replicheck.model.stack import Recipe, host_platform
from replicheck.model.versions import package_name
from replicheck.provision import installers, locking, prefix
from replicheck.support.cancellation import file_lock
from replicheck.support.errors import BadInput


def solve(
    base: Lock, recipe: Recipe, pins: Mapping[str, str], may_force: bool, stop: threading.Event
) -> Lock:
    """Solves once and caches the lock, so that a rerun gets the same stack offline."""
    inputs = f"{base.digest} {recipe.digest}"
    if base.project:  # its digest leaves out where its files are
        inputs += base.model_dump_json(include={"project": True, "pypi": {"__all__": {"source"}}})
    key = hashlib.sha256(inputs.encode()).hexdigest()[:24]
    path = installers.downloads() / "solved" / f"{key}.lock.json"
    with (
        prefix.in_use(installers.downloads()),
        file_lock(prefix.lock_file(f"{key}.solve"), stop),
    ):
        with contextlib.suppress(FileNotFoundError, BadInput):  # not solved yet, or damaged
            lock = read_lock(path)
            if may_force or not lock.forced:
                return _with_own_packages(lock, base, pins)
        lock = _solve_or_force(base, recipe, pins, may_force, stop)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_lock(path, lock)
        return _with_own_packages(read_lock(path), base, pins)


def _solve_or_force(
    base: Lock, recipe: Recipe, pins: Mapping[str, str], may_force: bool, stop: threading.Event
) -> Lock:
    """Solves the recipe. If the pins conflict with a requirement, it forces them if it may."""

    def attempt(recipe: Recipe) -> Lock:
        if not base.project:
            return locking.solve(recipe, stop, conda=base.conda, prefer=base.pypi)
        from replicheck.provision.projects import solving_again  # slow to import

        return solving_again.solve(base, recipe, pins, stop)

    try:
        return attempt(recipe)
    except locking.Unsolvable as conflict:
        if not may_force:
            raise
        overrides = (*recipe.overrides, *(r for r in recipe.requirements if _name(r) in pins))
        lock = attempt(recipe.model_copy(update={"overrides": overrides}))
        return lock.model_copy(update={"forced": str(conflict)})


def _with_own_packages(solved: Lock, base: Lock, pins: Mapping[str, str]) -> Lock:
    """Adds the base stack's own packages to a solved lock, except those that a pin replaces."""
    if not solved.project:
        return solved
    own = tuple(package for package in base.own if package_name(package.name) not in pins)
    names = {package_name(package.name) for package in own}
    packages = solved.packages | {n: v for n, v in base.packages.items() if n in names}
    return solved.model_copy(
        update={
            "packages": dict(sorted(packages.items())),
            "project": solved.project.model_copy(update={"own": own}),
        }
    )


def recipe_of(python: str, requirements: tuple[str, ...]) -> Recipe:
    return Recipe(
        platform=host_platform(),
        python=python,
        conda=(),
        requirements=requirements,
        overrides=(),
        exclude_newer=None,
    )


def loosened(lock: Lock) -> Recipe:
    """A recipe for the lock that pins only the frameworks, since a new jax needs its jaxlib."""
    extras = _cuda_extras(lock)
    requirements = tuple(
        f"{r.name}{extras.get(r.name, '')}=={r.version}"
        if package_name(r.name) in FRAMEWORK_PACKAGES
        else r.name
        for r in lock.releases
    )
    overrides = lock.project.overrides if lock.project else ()
    recipe = recipe_of(lock.packages["python"], requirements)
    return recipe.model_copy(update={"overrides": overrides})


def _cuda_extras(lock: Lock) -> dict[str, str]:
    """Returns the extra, such as `[cuda12]`, that ties a lock's CUDA packages to its framework."""
    for name in lock.packages:
        if plugin := re.fullmatch(r"jax-(cuda\d+)-plugin", name):
            return {"jax": f"[{plugin[1]}]" if lock.has_cuda else f"[{plugin[1]}-local]"}
    has_compiler = any(name.startswith("nvidia-cuda-nvcc") for name in lock.packages)
    return {"tensorflow": "[and-cuda]"} if has_compiler else {}


def _name(requirement: str) -> str:
    return package_name(Requirement(requirement).name)


def with_ranges(recipe: Recipe, ranges: Mapping[str, str]) -> Recipe:
    """The recipe, with these version ranges, such as `==1.0`, in place of its own.

    A requirement keeps its build (`tensorflow-cpu`), extras and marker.
    """

    def replaced(text: str) -> str:
        old = Requirement(text)
        extras = f"[{','.join(sorted(old.extras))}]" if old.extras else ""
        marker = f"; {old.marker}" if old.marker else ""
        return f"{old.name}{extras}{ranges[_name(text)]}{marker}"

    present = {_name(text) for text in recipe.requirements}
    requirements = (
        *(replaced(text) if _name(text) in ranges else text for text in recipe.requirements),
        *(f"{name}{versions}" for name, versions in ranges.items() if name not in present),
    )
    return recipe.model_copy(
        update={
            "requirements": requirements,
            "overrides": tuple(r for r in recipe.overrides if _name(r) not in ranges),
            "exclude_newer": None,  # the lock holds the rest, and the pin may be newer
        }
    )
